// Lists the return addresses on the calling thread's stack.
//
// On x86-64 it follows the rules of frame_rule.hpp, and reads only pages that it knows to be readable, so a
// wrong rule cannot crash the program. libunwind's own fast walk is used only on other processors: it builds
// a large cache for each new thread, and cannot forget a library that was unloaded.
#pragma once

#include <array>
#include <span>

#include "interpose/stacks/unwinder.hpp"
#include "wire/records.hpp"

namespace kerntap::interpose::stacks {

// The pages of the stack that earlier walks found readable.
struct ReadableStack {
  std::uintptr_t begin;
  std::uintptr_t end;
};

// One more than is kept, to tell a stack that is too deep.
using ReturnAddresses = std::array<void*, wire::kMaxStackDepth + 1>;

// The function that asks: `__builtin_frame_address(0)` and `__builtin_return_address(0)`.
struct OwnFrame {
  const std::uintptr_t* address;
  void* return_address;
};

// From that function's caller outwards. Returns how many there are. Call inside a ForkGuard.
std::size_t walk(const Unwinder& unwinder, std::uint64_t unloads, OwnFrame frame, ReadableStack& readable,
                 ReturnAddresses& addresses);

}  // namespace kerntap::interpose::stacks
