// A fast 64-bit hash. Definitions are recognised by it alone, so it must mix well; it need not resist attack.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace kerntap::interpose {

inline std::uint64_t mix(std::uint64_t state, std::uint64_t value) {
  const auto product = static_cast<__uint128_t>(state ^ 0x9e3779b97f4a7c15) * (value ^ 0xd6e8feb86659fd93);
  return static_cast<std::uint64_t>(product >> 64) ^ static_cast<std::uint64_t>(product);
}

inline std::uint64_t hash_bytes(const void* data, std::size_t size) {
  const auto* bytes = static_cast<const unsigned char*>(data);
  const auto read = [bytes]<class Word>(Word word, std::size_t at) -> std::uint64_t {
    std::memcpy(&word, bytes + at, sizeof word);
    return word;
  };
  constexpr std::uint64_t kLong = 0;
  constexpr std::uint32_t kShort = 0;
  std::uint64_t state = size * 0xa0761d6478bd642f;
  std::uint64_t first = 0;
  std::uint64_t second = 0;
  // The last two words may overlap earlier ones; the length in `state` tells such inputs apart.
  if (size >= 8) {
    std::size_t at = 0;
    for (; at + 16 < size; at += 16) state = mix(state ^ read(kLong, at), read(kLong, at + 8));
    first = read(kLong, size >= 16 ? size - 16 : 0);
    second = read(kLong, size - 8);
  } else if (size >= 4) {
    first = read(kShort, 0);
    second = read(kShort, size - 4);
  } else if (size > 0) {
    first = std::uint64_t{bytes[0]} << 16 | std::uint64_t{bytes[size / 2]} << 8 | bytes[size - 1];
  }
  return mix(state ^ first, second);
}

// Of 32 bytes, in two products that do not wait for each other.
inline std::uint64_t hash_block(std::uint64_t state, const char* block) {
  std::uint64_t words[4];
  std::memcpy(words, block, sizeof words);
  return mix(state ^ words[0], words[1]) + mix(words[2] ^ 0x2d358dccaa6c78a5, words[3]);
}

inline std::uint64_t hash_text(std::string_view text) { return hash_bytes(text.data(), text.size()); }

}  // namespace kerntap::interpose
