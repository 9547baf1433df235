#include "interpose/stacks/stack_walk.hpp"

#include <algorithm>
#include <optional>

#include "interpose/host/manners.hpp"
#include "interpose/host/spare_memory.hpp"
#include "interpose/stacks/frame_rule.hpp"
#include "interpose/stacks/vacated_addresses.hpp"

// NOLINTBEGIN(performance-no-int-to-ptr): a stack holds addresses as integers.
namespace kerntap::interpose::stacks {
namespace {

using Base = FrameRule::Base;
constexpr std::uintptr_t kWord = sizeof(void*);
constexpr std::uintptr_t kPage = 4096;
constexpr std::uintptr_t kLargestFrame = std::uintptr_t{1} << 24;
constexpr std::uintptr_t kLargestGuessedFrame = std::uintptr_t{1} << 14;

// Room for the shim's own frames too.
using Listed = std::array<void*, std::tuple_size_v<ReturnAddresses> + 16>;

[[gnu::noinline]] bool extend(ReadableStack& readable, std::uintptr_t word) {
  if (word < readable.begin || word - readable.end > kLargestFrame) return false;
  const SystemCallGuard system_calls;
  while (readable.end <= word && is_readable(reinterpret_cast<const void*>(readable.end)))
    readable.end += kPage;
  return word < readable.end;
}

// What a register holds in code with no tables may be anything, and earlier walks may have been on a larger
// stack at this place.
[[gnu::noinline]] bool may_be_frame_pointer(std::uintptr_t value, std::uintptr_t stack_pointer) {
  if (value - stack_pointer > kLargestGuessedFrame) return false;
  const SystemCallGuard system_calls;
  for (std::uintptr_t page = (stack_pointer - 1) / kPage + 1; page <= (value + kWord) / kPage; ++page) {
    if (!is_readable(reinterpret_cast<const void*>(page * kPage))) return false;
  }
  return true;
}

// None if a frame has no rule.
[[gnu::flatten]] __attribute__((no_sanitize("address"))) std::optional<std::size_t> walk_by_rules(
    const Unwinder& unwinder, std::uint64_t unloads, const std::uintptr_t* frame, ReadableStack& readable,
    ReturnAddresses& addresses) {
  const auto start = reinterpret_cast<std::uintptr_t>(frame);
  if (start < readable.begin || start >= readable.end)
    readable = {start / kPage * kPage, start / kPage * kPage + kPage};
  const auto can_read = [&](std::uintptr_t word) {
    return word % kWord == 0 && word >= start && (word < readable.end || extend(readable, word));
  };

  std::uintptr_t frame_pointer = frame[0];
  std::uintptr_t return_address = frame[1];
  std::uintptr_t stack_pointer = start + 2 * kWord;
  std::size_t depth = 0;
  while (return_address >= kPage && depth < addresses.size()) {
    addresses[depth++] = reinterpret_cast<void*>(return_address);
    const FrameRule rule = rule_at(unwinder, unloads, return_address, stack_pointer);
    std::uintptr_t caller = stack_pointer + rule.size;
    std::uintptr_t saved = rule.saved_frame_pointer;
    if (rule.base != Base::StackPointer) {
      if (rule.base == Base::FramePointer) {
        caller = frame_pointer + rule.size;
      } else if (rule.base == Base::Realigned && can_read(frame_pointer - rule.size)) {
        caller = *reinterpret_cast<const std::uintptr_t*>(frame_pointer - rule.size);
        saved = caller - frame_pointer;
      } else if (rule.base == Base::NoTables && may_be_frame_pointer(frame_pointer, stack_pointer)) {
        caller = frame_pointer + 2 * kWord;
        saved = 2 * kWord;
      } else {
        return rule.base != Base::Other ? std::optional(depth) : std::nullopt;
      }
      // The caller is on another stack.
      if (caller - stack_pointer - 1 > kLargestFrame || saved % kWord != 0 || saved > caller - start)
        return std::nullopt;
    }
    if (!can_read(caller - kWord)) return std::nullopt;
    if (saved != 0) frame_pointer = *reinterpret_cast<const std::uintptr_t*>(caller - saved);
    return_address = *reinterpret_cast<const std::uintptr_t*>(caller - kWord);
    stack_pointer = caller;
  }
  return depth;
}

// Slow, but it passes any frame. libunwind tests each address before it reads it.
std::size_t list_step_by_step(const Unwinder& unwinder, Listed& listed) {
  ucontext_t context{};
  Unwinder::Cursor cursor{};
  if (unwinder.getcontext(&context) != 0 || unwinder.init_local(&cursor, &context) != 0) return 0;
  std::size_t depth = 0;
  std::uintptr_t address = 0;
  while (depth < listed.size() && unwinder.step(&cursor) > 0 &&
         unwinder.get_reg(&cursor, processor::kUnwindNames.return_address, &address) == 0)
    listed[depth++] = reinterpret_cast<void*>(address);
  return depth;
}

[[gnu::noinline]] std::size_t walk_with_libunwind(const Unwinder& unwinder, const void* first,
                                                  ReturnAddresses& addresses) {
  return on_spare_stack([&] {
    Listed listed;
    const std::size_t depth = kHasFrameRules ? list_step_by_step(unwinder, listed)
                                             : std::max(unwinder.backtrace(listed.data(), listed.size()), 0);
    void** const end = listed.data() + depth;
    void** const begin = std::find(listed.data(), end, first);
    const std::size_t count = std::min<std::size_t>(end - begin, addresses.size());
    std::copy_n(begin, count, addresses.begin());
    return count;
  });
}

}  // namespace

std::size_t walk(const Unwinder& unwinder, std::uint64_t unloads, OwnFrame frame, ReadableStack& readable,
                 ReturnAddresses& addresses) {
  if constexpr (kHasFrameRules) {
    if (const auto depth = walk_by_rules(unwinder, unloads, frame.address, readable, addresses))
      return *depth;
  } else if (!vacated_addresses::are_all_reserved()) {
    return 0;
  }
  return walk_with_libunwind(unwinder, frame.return_address, addresses);
}

}  // namespace kerntap::interpose::stacks
// NOLINTEND(performance-no-int-to-ptr)
