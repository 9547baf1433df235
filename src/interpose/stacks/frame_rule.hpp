// How to get from a frame to its caller, learnt by asking libunwind to step from made-up registers.
#pragma once

#include <cstdint>

#include "interpose/stacks/unwinder.hpp"

namespace kerntap::interpose::stacks {

struct FrameRule {
  // Where the caller's stack pointer is. The word below it is the frame's return address.
  enum class Base : std::uint8_t {
    Other,         // signal frames, and some that were written by hand
    StackPointer,  // `size` above this frame's
    FramePointer,  // `size` above that
    Realigned,     // in the word `size` below the frame pointer, which points at the caller's
    Outermost,     // there is no caller
    NoTables,      // generated code, which may keep a frame pointer
  };

  Base base;
  std::uint32_t size;
  // How far below the caller's stack pointer its frame pointer is kept; 0 if that is unchanged.
  std::uint32_t saved_frame_pointer;
};

// For the frame that `return_address` is in, whose stack pointer is `stack_pointer`. All threads share what
// is learnt, until `unloads` changes. Call inside a ForkGuard.
FrameRule rule_at(const Unwinder& unwinder, std::uint64_t unloads, std::uintptr_t return_address,
                  std::uintptr_t stack_pointer);

}  // namespace kerntap::interpose::stacks
