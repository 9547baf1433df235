#include "interpose/stacks/stack_memo.hpp"

#include <algorithm>

#include "interpose/host/manners.hpp"

namespace kerntap::interpose::stacks {
namespace {

constexpr std::uint8_t kSightingsToLearn = 32;
constexpr std::size_t kWord = sizeof(std::uintptr_t);
constexpr std::ptrdiff_t kFarthestWord = std::ptrdiff_t{1} << 24;

}  // namespace

void StackMemo::forget(std::uint64_t unload_count) {
  unload_count_ = unload_count;
  forget_stacks();
}

void StackMemo::forget_stacks() {
  if (branch_count_ != 0) branches_.fill({});
  branch_count_ = checks_used_ = 0;
}

void StackMemo::note(const Unwinder& unwinder, const std::uintptr_t* frame, std::span<void* const> callers,
                     std::uint64_t hash) {
  std::uint8_t& sightings = sightings_[hash % sightings_.size()];
  if (++sightings < kSightingsToLearn) return;
  sightings = 0;
  const SystemCallGuard system_calls;
  if (checks_used_ + 2 * callers.size() > kChecks || branch_count_ == kMostBranches) forget_stacks();

  const std::uint32_t listed = list_checks(unwinder, frame, callers);
  const Arrival arrival = follow(frame);
  if (listed == 0 || hash == 0 || arrival.hash != 0 || arrival.words_read > listed) return;
  // The words up to the fork are in the tree already.
  const std::uint32_t first = checks_used_;
  std::shift_left(&words_[first], &words_[first] + listed, arrival.words_read);
  std::shift_left(&values_[first], &values_[first] + listed, arrival.words_read);
  checks_used_ += listed - arrival.words_read;
  branches_[slot_of(arrival.fork)] = {arrival.fork, hash, first, checks_used_};
  ++branch_count_;
}

// Walks the stack by the rules, and lists the words that it read after the checks in use. Returns their
// number, or 0 if it does not agree with the unwinder.
__attribute__((no_sanitize("address"))) std::uint32_t StackMemo::list_checks(const Unwinder& unwinder,
                                                                             const std::uintptr_t* frame,
                                                                             std::span<void* const> callers) {
  std::uint32_t end = checks_used_;
  const auto read = [&](const std::uintptr_t* word) __attribute__((no_sanitize("address"))) {
    words_[end] = static_cast<std::uint32_t>(word - frame);
    return values_[end++] = *word;
  };
  const std::uintptr_t* saved_frame_pointer = frame;
  const std::uintptr_t* stack_pointer = frame + 2;
  for (void* const& caller : callers) {
    const std::uintptr_t return_address = read(stack_pointer - 1);
    if (return_address != reinterpret_cast<std::uintptr_t>(caller)) return 0;
    if (&caller == &callers.back()) break;

    const FrameRule rule =
        rule_at(unwinder, unload_count_, return_address, reinterpret_cast<std::uintptr_t>(stack_pointer));
    if (rule.base != FrameRule::Base::StackPointer && rule.base != FrameRule::Base::FramePointer) return 0;
    const std::uintptr_t* base = stack_pointer;
    if (rule.base == FrameRule::Base::FramePointer)
      base = reinterpret_cast<const std::uintptr_t*>(
          read(saved_frame_pointer));  // NOLINT(performance-no-int-to-ptr)
    if (base < stack_pointer || base - frame > kFarthestWord) return 0;
    stack_pointer = base + rule.size / kWord;
    if (rule.saved_frame_pointer != 0) saved_frame_pointer = stack_pointer - rule.saved_frame_pointer / kWord;
  }
  return end - checks_used_;
}

}  // namespace kerntap::interpose::stacks
