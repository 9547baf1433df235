#include "interpose/stacks/frame_rule.hpp"

#include <array>
#include <atomic>
#include <optional>

#include "interpose/host/spare_memory.hpp"
#include "interpose/writer/hash.hpp"
#include "wire/cpu.hpp"

namespace kerntap::interpose::stacks {
namespace {

using Base = FrameRule::Base;
constexpr std::uint32_t kWord = sizeof(void*);

// Made-up registers point here, and so does every word of it, so libunwind can follow any of them. A word
// near the frame pointer leads kShift words on, which tells afterwards which one was read.
struct Decoy {
  static constexpr std::size_t kFramePointer = 128;
  static constexpr std::size_t kShift = 256;
  static constexpr std::size_t kOthers = 640;
  std::array<const void*, 768> words{};

  constexpr Decoy() {
    for (std::size_t word = 0; word < words.size(); ++word)
      words[word] = &words[word < kShift ? word + kShift : kOthers];
  }
  [[nodiscard]] std::uintptr_t address(std::size_t word) const {
    return reinterpret_cast<std::uintptr_t>(&words[word]);
  }
};
constinit const Decoy kDecoy;

struct Caller {
  bool exists = true;
  std::uintptr_t stack_pointer = 0;
  std::uintptr_t saved_frame_pointer = 0;  // as in FrameRule
};

std::optional<Caller> step(const Unwinder& unwinder, std::uintptr_t return_address,
                           std::uintptr_t stack_pointer) {
  const processor::UnwindNames& names = processor::kUnwindNames;
  ucontext_t context{};
  processor::fill(context, {return_address, stack_pointer, kDecoy.address(Decoy::kFramePointer),
                            kDecoy.address(Decoy::kOthers)});
  Unwinder::Cursor cursor{};
  Unwinder::Location frame_pointer_before{};
  Unwinder::Location frame_pointer{};
  Unwinder::Location address{};
  Caller caller;
  if (unwinder.init_local(&cursor, &context) != 0 ||
      unwinder.get_save_loc(&cursor, names.frame_pointer, &frame_pointer_before) != 0 ||
      unwinder.step(&cursor) < 0 ||
      unwinder.get_reg(&cursor, names.stack_pointer, &caller.stack_pointer) != 0 ||
      unwinder.get_save_loc(&cursor, names.frame_pointer, &frame_pointer) != 0 ||
      unwinder.get_save_loc(&cursor, names.return_address, &address) != 0) {
    return std::nullopt;
  }
  if (address.is_undefined() || frame_pointer.is_undefined()) return Caller{.exists = false};
  // This also rules out signal frames, whose return address lies elsewhere.
  if (!address.is_in_memory() || !frame_pointer.is_in_memory() ||
      address.address != caller.stack_pointer - kWord)
    return std::nullopt;
  if (frame_pointer.address != frame_pointer_before.address)
    caller.saved_frame_pointer = caller.stack_pointer - frame_pointer.address;
  return caller;
}

// A rule in 32 bits, with its distances in words.
constexpr int kBaseBits = 3;
constexpr int kSavedBits = 8;
constexpr int kSizeBits = 32 - kBaseBits - kSavedBits;

// Other, if it does not fit.
constexpr std::uint32_t pack(Base base, std::uintptr_t size = 0, std::uintptr_t saved = 0) {
  if ((size | saved) % kWord != 0 || size / kWord >> kSizeBits != 0 || saved / kWord >> kSavedBits != 0)
    return 0;
  return (size / kWord << kSavedBits | saved / kWord) << kBaseBits | static_cast<std::uint32_t>(base);
}

FrameRule unpack(std::uint32_t bits) {
  return {static_cast<Base>(bits % (1 << kBaseBits)), (bits >> (kBaseBits + kSavedBits)) * kWord,
          (bits >> kBaseBits) % (1 << kSavedBits) * kWord};
}

std::uint32_t learn(const Unwinder& unwinder, std::uintptr_t return_address, std::uintptr_t stack_pointer) {
  if (!unwinder.has_tables_for(return_address - 1)) return pack(Base::NoTables);
  const std::optional<Caller> caller = step(unwinder, return_address, stack_pointer);
  if (!caller) return pack(Base::Other);
  if (!caller->exists) return pack(Base::Outermost);

  constexpr std::uintptr_t kShift = Decoy::kShift * kWord;
  const std::uintptr_t above = caller->stack_pointer - kDecoy.address(Decoy::kFramePointer);
  if (above < kShift / 2) return pack(Base::FramePointer, above, caller->saved_frame_pointer);
  if (above < kShift && caller->saved_frame_pointer == above) return pack(Base::Realigned, kShift - above);

  // The size is a constant, and not something read from the stack, only if the caller moves with the frame.
  const std::uintptr_t size = caller->stack_pointer - stack_pointer;
  const std::optional<Caller> moved = step(unwinder, return_address, stack_pointer - 2 * kWord);
  if (size == 0 || caller->saved_frame_pointer > size || !moved ||
      moved->stack_pointer != caller->stack_pointer - 2 * kWord ||
      moved->saved_frame_pointer != caller->saved_frame_pointer)
    return pack(Base::Other);
  return pack(Base::StackPointer, size, caller->saved_frame_pointer);
}

// Each slot has a rule under the high half of its key, so it needs no lock. A full bucket gives one up.
using Bucket = std::array<std::atomic<std::uint64_t>, 4>;
alignas(64) constinit std::array<Bucket, 16384> known{};
constinit std::atomic<std::uint32_t> evictions{0};

[[gnu::cold, gnu::noinline]] std::uint32_t learn_and_keep(const Unwinder& unwinder, std::uint64_t key,
                                                          std::uintptr_t return_address,
                                                          std::uintptr_t stack_pointer) {
  const std::uint32_t rule = on_spare_stack([&] { return learn(unwinder, return_address, stack_pointer); });
  Bucket& bucket = known[key % known.size()];
  std::size_t slot = 0;
  while (slot < bucket.size() && bucket[slot].load(std::memory_order_relaxed) != 0) ++slot;
  if (slot == bucket.size()) slot = mix(++evictions, key) % bucket.size();
  bucket[slot].store(key >> 32 << 32 | rule, std::memory_order_relaxed);
  return rule;
}

}  // namespace

FrameRule rule_at(const Unwinder& unwinder, std::uint64_t unloads, std::uintptr_t return_address,
                  std::uintptr_t stack_pointer) {
  const std::uint64_t key = mix(return_address, unloads);
  for (const std::atomic<std::uint64_t>& slot : known[key % known.size()]) {
    const std::uint64_t entry = slot.load(std::memory_order_relaxed);
    if ((entry ^ key) >> 32 == 0) [[likely]]
      return unpack(static_cast<std::uint32_t>(entry));
  }
  return unpack(learn_and_keep(unwinder, key, return_address, stack_pointer));
}

}  // namespace kerntap::interpose::stacks
