// Recognises a stack that this thread has had before, without unwinding it.
//
// Unwinding reads a few words of the stack: each return address, and the frame pointer of each frame whose
// size varies. Each word fixes where the next is. So if, from the same frame, the same words hold the same
// values, unwinding would give the same stack. Checked from the inside out, every word read is in a live
// frame.
//
// For the same reason, known stacks form a tree: two of them read the same words until one value differs.
// There a branch holds the rest of the later one, so no word is checked twice however many stacks are known.
#pragma once

#include <array>
#include <span>

#include "interpose/stacks/frame_rule.hpp"
#include "interpose/writer/hash.hpp"

namespace kerntap::interpose::stacks {

// Lives in zero-filled memory, whose pages are touched only as it fills.
class StackMemo {
 public:
  // The hash that was given with this stack, or 0. `frame` is the frame pointer of the function that asks.
  [[nodiscard]] std::uint64_t recognise(const std::uintptr_t* frame) const { return follow(frame).hash; }

  // For a stack that had to be unwound: `callers` are the return addresses from `frame` outwards. Learning
  // one costs as much as many unwinds, so only frequent ones are learnt.
  void note(const Unwinder& unwinder, const std::uintptr_t* frame, std::span<void* const> callers,
            std::uint64_t hash);

  // Forgets everything if `unload_count` has changed.
  void check_unloads(std::uint64_t unload_count) {
    if (unload_count != unload_count_) [[unlikely]]
      forget(unload_count);
  }

 private:
  // A check that found another value; at the root, kRoot and the frame's address.
  struct Fork {
    std::uint64_t check;
    std::uintptr_t value;

    bool operator==(const Fork&) const = default;
  };
  struct Branch {
    Fork fork;
    std::uint64_t hash;  // 0: a free slot
    std::uint32_t first_check;
    std::uint32_t end_check;
  };
  // Where a stack leads: to its hash, or else to a fork with no branch.
  struct Arrival {
    std::uint64_t hash;
    Fork fork;
    std::uint32_t words_read;
  };
  static constexpr std::size_t kSlots = 4096;
  static constexpr std::size_t kMostBranches = kSlots / 2;
  static constexpr std::size_t kChecks = 65536;
  static constexpr std::uint64_t kRoot = kChecks;

  // Of the fork's branch, or else the free one where it belongs.
  [[nodiscard]] std::size_t slot_of(const Fork& fork) const {
    std::size_t slot = mix(fork.check, fork.value) % kSlots;
    while (branches_[slot].hash != 0 && branches_[slot].fork != fork) slot = (slot + 1) % kSlots;
    return slot;
  }

  [[nodiscard]] __attribute__((no_sanitize("address"))) Arrival follow(const std::uintptr_t* frame) const {
    Fork fork{kRoot, reinterpret_cast<std::uintptr_t>(frame)};
    for (std::uint32_t words_read = 0;;) {
      const Branch& branch = branches_[slot_of(fork)];
      const std::size_t end = branch.end_check;
      std::size_t check = branch.first_check;
#pragma GCC unroll 8
      for (; check != end; ++check) {
        if (frame[words_[check]] != values_[check]) break;
      }
      if (check == end) return {branch.hash, fork, words_read};
      words_read += static_cast<std::uint32_t>(check - branch.first_check + 1);
      fork = {check, frame[words_[check]]};
    }
  }

  void forget(std::uint64_t unload_count);
  void forget_stacks();
  std::uint32_t list_checks(const Unwinder& unwinder, const std::uintptr_t* frame,
                            std::span<void* const> callers);

  std::uint64_t unload_count_;
  std::uint32_t checks_used_;
  std::uint32_t branch_count_;
  std::array<std::uint8_t, 2048> sightings_;
  std::array<Branch, kSlots> branches_;
  std::array<std::uint32_t, kChecks> words_;  // counted from the frame
  std::array<std::uintptr_t, kChecks> values_;
};

}  // namespace kerntap::interpose::stacks
