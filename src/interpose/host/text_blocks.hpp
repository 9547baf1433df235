// Reading a C string in whole blocks, with no branch on its length.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace kerntap::interpose {

constexpr std::size_t kTextBlockSize = 32;

#if defined(__x86_64__)

// A block reaches past the text's end, which does no harm within one page.
inline bool can_read_text_block(const char* text) {
  return reinterpret_cast<std::uintptr_t>(text) % 4096 <= 4096 - kTextBlockSize;
}

// Copies a block of text, with zeros from its NUL on. Returns the length before that.
__attribute__((no_sanitize("address", "thread"))) inline std::size_t copy_text_block(const char* text,
                                                                                     char* to) {
  static constexpr auto kOnesThenZeros = [] {
    std::array<char, 2 * kTextBlockSize> bytes{};
    for (std::size_t index = 0; index < kTextBlockSize; ++index) bytes[index] = -1;
    return bytes;
  }();
  // Read directly: the intrinsic for a load would be checked by a sanitizer. `auto` would assume alignment.
  const __m128i_u* from = reinterpret_cast<const __m128i_u*>(text);
  std::uint64_t nuls = 0;
  for (int part = 0; part < 2; ++part)
    nuls |= std::uint64_t(unsigned(_mm_movemask_epi8(_mm_cmpeq_epi8(from[part], _mm_setzero_si128()))))
            << 16 * part;
  const std::size_t length = nuls != 0 ? __builtin_ctzll(nuls) : kTextBlockSize;
  const __m128i_u* mask = reinterpret_cast<const __m128i_u*>(&kOnesThenZeros[kTextBlockSize - length]);
  for (int part = 0; part < 2; ++part) reinterpret_cast<__m128i_u*>(to)[part] = from[part] & mask[part];
  return length;
}

#else

// Memory may be tagged here, in units far smaller than a page.
inline bool can_read_text_block(const char* /*text*/) { return false; }
inline std::size_t copy_text_block(const char* /*text*/, char* /*to*/) { return 0; }

#endif

}  // namespace kerntap::interpose
