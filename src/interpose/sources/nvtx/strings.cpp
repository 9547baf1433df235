#include "interpose/sources/nvtx/strings.hpp"

#include <atomic>
#include <cstdlib>
#include <new>

#include "interpose/host/manners.hpp"
#include "interpose/writer/hash.hpp"
#include "wire/utf8.hpp"

namespace kerntap::interpose::nvtx {
namespace {

// Chains only grow, at the front, so they need no lock and stay whole across a fork.
constinit std::array<std::atomic<const KeptText*>, 16384> chains{};

const KeptText* find(const KeptText* chain, std::uint64_t key) {
  while (chain != nullptr && chain->key != key) chain = chain->next;
  return chain;
}

const KeptText* keep_under(std::uint64_t key, std::string_view text) {
  std::atomic<const KeptText*>& chain = chains[key % chains.size()];
  const KeptText* front = chain.load();
  KeptText* added = nullptr;
  do {
    if (const KeptText* known = find(front, key); known != nullptr && known->text == text) {
      std::free(added);
      return known;
    }
    if (added == nullptr) {
      const SystemCallGuard system_calls;
      auto* memory = static_cast<char*>(std::malloc(sizeof(KeptText) + text.size()));
      if (memory == nullptr) return nullptr;
      char* copy = memory + sizeof(KeptText);
      added = new (memory) KeptText{nullptr, key, {copy, text.copy(copy, text.size())}};
    }
    added->next = front;
  } while (!chain.compare_exchange_weak(front, added));
  return added;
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
  const std::uint64_t key = category_key(domain, category);
  return find(chains[key % chains.size()].load(), key);
}

Narrowed::Narrowed(const wchar_t* wide) {
  for (; wide != nullptr && *wide != L'\0' && size_ + wire::kLongestUtf8 <= bytes_.size(); ++wide)
    size_ += wire::encode_utf8(static_cast<char32_t>(*wide), &bytes_[size_]);
}

}  // namespace kerntap::interpose::nvtx
