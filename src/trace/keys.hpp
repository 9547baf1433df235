// For formats that store details by name. Each has its own tables of keys: tuples of `Key`.
#pragma once

#include <concepts>
#include <cstring>

#include "trace/details.hpp"

namespace kerntap::trace {

template <class Detail, class Member>
struct Key {
  std::string_view name;
  Member Detail::* member;
};
template <class Detail, class Member>
Key(std::string_view, Member Detail::*) -> Key<Detail, Member>;

// With a constant name this becomes a few comparisons of words. GCC stops inlining `==` in a long chain.
[[gnu::always_inline]] inline bool is_named(std::string_view text, std::string_view name) {
  return text.size() == name.size() && std::memcmp(text.data(), name.data(), name.size()) == 0;
}

// Calls `visit(member pointer)` if `keys` has the name.
template <class Keys, class Visit>
[[gnu::always_inline]] inline bool find_key(const Keys& keys, std::string_view name, Visit visit) {
  return [&]<std::size_t... Index>(std::index_sequence<Index...>) __attribute__((always_inline)) {
    return ((is_named(name, std::get<Index>(keys).name) && (visit(std::get<Index>(keys).member), true)) ||
            ...);
  }(std::make_index_sequence<std::tuple_size_v<Keys>>());
}

// Calls `visit(name, content)` for each member that is present.
template <class Keys, class Detail, class Visit>
void each_key(const Keys& keys, const Detail* detail, Visit visit) {
  if (detail == nullptr) return;
  const auto visit_if_present = [&](std::string_view name, const auto& member) {
    if (member) visit(name, *member);
  };
  std::apply([&](const auto&... key) { (visit_if_present(key.name, detail->*key.member), ...); }, keys);
}

// Each of these is false if the value has another type than the member, or the member is already set.
template <class Type>
bool assign(std::optional<Type>& member, const Value& value) {
  using Held = std::conditional_t<std::same_as<Type, std::string>, std::string_view, Type>;
  const Held* content = std::get_if<Held>(&value);
  if (content == nullptr || member) return false;
  member.emplace(*content);
  return true;
}

inline bool assign(const List*& member, const Value& value) {
  const auto* list = std::get_if<const List*>(&value);
  if (list == nullptr || member != nullptr) return false;
  member = *list;
  return true;
}

inline bool assign(std::optional<Dim3>& member, const Value& value) {
  const List* list = nullptr;
  Dim3 sizes{};
  if (member || !assign(list, value) || list->items.size() != sizes.size()) return false;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto* size = std::get_if<std::int64_t>(&list->items[axis]);
    if (size == nullptr) return false;
    sizes[axis] = *size;
  }
  member = sizes;
  return true;
}

}  // namespace kerntap::trace
