#include "interpose/sources/nvtx/strings.hpp"

#include <atomic>
#include <cstdlib>
#include <cwchar>
#include <new>

#include "interpose/host/manners.hpp"
#include "interpose/writer/hash.hpp"
#include "interpose/writer/notes.hpp"
#include "wire/utf8.hpp"

namespace kerntap::interpose::nvtx {
namespace {

// Trees in which the bits of a key choose the way down. They only grow, at their leaves, so they need no lock
// and stay whole across a fork.
using Link = std::atomic<const KeptText*>;
constinit std::array<Link, 16384> roots{};

struct Search {
  const KeptText* newest;  // with the key
  Link* free_link;
};

Search search(std::uint64_t key) {
  Search found{nullptr, &roots[key % roots.size()]};
  std::uint64_t turns = key / roots.size();
  for (const KeptText* node = nullptr; (node = found.free_link->load()) != nullptr; turns /= 2) {
    if (node->key == key >> 32) found.newest = node;
    found.free_link = &node->children[turns % 2];
  }
  return found;
}

const KeptText* keep_under(std::uint64_t key, std::string_view text) {
  text = text.substr(0, UINT32_MAX);
  KeptText* added = nullptr;
  while (true) {
    const auto [known, link] = search(key);
    if (known != nullptr && known->text() == text) {
      std::free(added);
      return known;
    }
    if (added == nullptr) {
      const SystemCallGuard system_calls;
      auto* memory = static_cast<char*>(std::malloc(sizeof(KeptText) + text.size()));
      if (memory == nullptr) return nullptr;
      const auto size = static_cast<std::uint32_t>(text.copy(memory + sizeof(KeptText), text.size()));
      added = new (memory) KeptText{{}, static_cast<std::uint32_t>(key >> 32), size};
    }
    if (const KeptText* none = nullptr; link->compare_exchange_strong(none, added)) return added;
  }
}

std::uint64_t category_key(const KeptText* domain, std::uint32_t category) {
  return mix(reinterpret_cast<std::uintptr_t>(domain), category);
}

}  // namespace

const KeptText* keep(std::string_view text) { return keep_under(hash_text(text), text); }

void name_category(const KeptText* domain, std::uint32_t category, std::string_view name) {
  keep_under(category_key(domain, category), name);
}

const KeptText* category_name(const KeptText* domain, std::uint32_t category) {
  return search(category_key(domain, category)).newest;
}

Narrowed::Narrowed(const wchar_t* wide) {
  if (wide == nullptr) return;
  std::size_t capacity = short_text_.size();
  if (std::wcslen(wide) * wire::kLongestUtf8 > capacity && long_text_.emplace().data() != nullptr) {
    bytes_ = long_text_->data();
    capacity = SparePages::kSize;
  }
  for (; *wide != L'\0' && size_ + wire::kLongestUtf8 <= capacity; ++wide)
    size_ += wire::encode_utf8(static_cast<char32_t>(*wide), &bytes_[size_]);
  if (*wide != L'\0') notes::add("a name is longer than 1 MiB, and is cut there");
}

}  // namespace kerntap::interpose::nvtx
