// Code points as UTF-8, without allocating.
#pragma once

#include <cstddef>

namespace kerntap::wire {

inline constexpr std::size_t kLongestUtf8 = 4;

// `out` needs room for kLongestUtf8 bytes. Returns how many were written. What lies beyond Unicode becomes
// U+FFFD. A lone surrogate is written like any other point, and the trace's writer replaces it.
constexpr std::size_t encode_utf8(char32_t point, char* out) {
  if (point > 0x10ffff) point = 0xfffd;
  int trailing = int{point >= 0x80} + int{point >= 0x800} + int{point >= 0x10000};
  const unsigned lead = trailing == 0 ? 0 : 0xff80U >> trailing;
  std::size_t size = 0;
  out[size++] = static_cast<char>(lead | point >> 6 * trailing);
  while (trailing-- > 0) out[size++] = static_cast<char>(0x80 | (point >> 6 * trailing & 0x3f));
  return size;
}

}  // namespace kerntap::wire
