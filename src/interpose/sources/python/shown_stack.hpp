// Walks the calling thread's Python frames, from the innermost outwards.
#pragma once

#include "interpose/sources/python/frames.hpp"
#include "interpose/writer/hash.hpp"
#include "wire/records.hpp"

namespace kerntap::interpose::python {

// Shim frames count too, and there is at most one for each real frame.
constexpr std::size_t kMaxWalk = 2 * wire::kMaxStackDepth;

// Equal only for stacks that show the same, provided that `for_each_shown_frame` has seen one of them.
inline std::uint64_t hash_frames(Frame frame) {
  std::uint64_t hash = code_generation.load(std::memory_order_relaxed);
  for (std::size_t walked = 0; frame && walked < kMaxWalk; frame = frame.previous(), ++walked) {
    hash = mix(hash, frame.site());
  }
  return hash;
}

// Visits at most wire::kMaxStackDepth frames. False if it meets one that makes no sense.
template <class Visit>
bool for_each_shown_frame(Frame frame, Visit visit) {
  std::size_t depth = 0;
  for (std::size_t walked = 0; frame && walked < kMaxWalk && depth < wire::kMaxStackDepth;
       frame = frame.previous(), ++walked) {
    if (frame.is_shim()) continue;
    const Code code = frame.code();
    if (!code.is_valid()) return false;
    // From 3.13 on, a frame with no source lies under a call to __init__.
    if (code.first_line() == 0 && code.file() == code.name()) continue;
    code.remember();
    visit(frame);
    ++depth;
  }
  return true;
}

}  // namespace kerntap::interpose::python
