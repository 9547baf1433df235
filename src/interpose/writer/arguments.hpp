// Builds a wire::Definition::Arguments without allocating.
#pragma once

#include <array>
#include <concepts>
#include <cstring>
#include <string_view>
#include <utility>

#include "interpose/writer/notes.hpp"
#include "wire/argument_names.hpp"
#include "wire/records.hpp"

namespace kerntap::interpose {

// What does not fit is left out; the reader closes any list that is still open.
template <std::size_t Capacity = 512>
class Arguments {
 public:
  template <class Value>
  Arguments& add(std::string_view name, const Value& content) {
    return key(name).value(content);
  }

  template <class... Values>
  Arguments& add_list(std::string_view name, const Values&... values) {
    key(name).begin_list();
    (value(values), ...);
    return end_list();
  }

  Arguments& key(std::string_view name) { return put_text(wire::ValueTag::Key, name); }
  Arguments& value(std::string_view text) { return put_text(wire::ValueTag::Text, text); }
  Arguments& value(double real) { return put(wire::ValueTag::Real, &real, sizeof real); }
  template <std::integral Integer>
  Arguments& value(Integer integer) {
    if constexpr (std::same_as<Integer, bool>)
      return put(integer ? wire::ValueTag::True : wire::ValueTag::False);
    const auto wide = static_cast<std::int64_t>(integer);
    return put(wire::ValueTag::Integer, &wide, sizeof wide);
  }
  Arguments& begin_list() { return put(wire::ValueTag::ListBegin); }
  Arguments& end_list() { return put(wire::ValueTag::ListEnd); }

  [[nodiscard]] wire::Bytes bytes() const { return {buffer_.data(), size_}; }

 private:
  static_assert(Capacity <= 0xffff);

  Arguments& put(wire::ValueTag tag, const void* head = "", std::size_t head_size = 0,
                 std::string_view tail = "") {
    if (size_ + 1 + head_size + tail.size() > room_) [[unlikely]] {
      if (std::exchange(room_, 0) != 0)
        notes::add("an event's arguments are too long to keep; the last are left out");
      return *this;
    }
    buffer_[size_] = static_cast<char>(tag);
    std::memcpy(buffer_.data() + size_ + 1, head, head_size);
    tail.copy(buffer_.data() + size_ + 1 + head_size, tail.size());
    size_ += 1 + head_size + tail.size();
    return *this;
  }

  Arguments& put_text(wire::ValueTag tag, std::string_view text) {
    const auto length = static_cast<std::uint16_t>(text.size());
    return put(tag, &length, sizeof length, text);
  }

  std::array<char, Capacity> buffer_;
  std::size_t size_ = 0;
  std::size_t room_ = Capacity;  // 0 once something did not fit
};

}  // namespace kerntap::interpose
