// What recent CUDA calls leave for their GPU records, which come later and on another thread.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "wire/area.hpp"

namespace kerntap::interpose::cuda {

// A lock-free map that forgets an entry when a newer key takes its slot.
template <std::size_t Slots>
class RecentValues {
 public:
  void set(std::uint32_t key, std::uint32_t value) {
    slots_[key % Slots].store(std::uint64_t{key} << 32 | value, std::memory_order_relaxed);
  }

  [[nodiscard]] std::optional<std::uint32_t> get(std::uint32_t key) const {
    const std::uint64_t entry = slots_[key % Slots].load(std::memory_order_relaxed);
    if (key == 0 || entry >> 32 != key) return std::nullopt;
    return static_cast<std::uint32_t>(entry);
  }

  [[nodiscard]] std::uint32_t value_in_slot(std::size_t slot) const {
    return static_cast<std::uint32_t>(slots_[slot].load(std::memory_order_relaxed));
  }

 private:
  std::array<std::atomic<std::uint64_t>, Slots> slots_{};
};

// By correlation id: the segment that a call was made in, and how many of its GPU records are still to come.
class RecentLaunches {
 public:
  static constexpr std::uint16_t kUncountable = 0xffff;

  // Epoch 0 stands for a call that was not recorded.
  void add(std::uint32_t correlation, wire::Epoch epoch, std::uint16_t records) {
    await(correlation, records);
    epochs_.set(correlation, epoch);
  }

  void await(std::uint32_t correlation, std::uint16_t records) {
    awaited_[correlation % kSlots].store(records, std::memory_order_relaxed);
  }

  [[nodiscard]] std::optional<wire::Epoch> epoch_of(std::uint32_t correlation) const {
    return epochs_.get(correlation);
  }

  // For one thread at a time.
  void count_record(std::uint32_t correlation) {
    const std::uint16_t left = awaited_[correlation % kSlots].load(std::memory_order_relaxed);
    if (left != 0 && left != kUncountable && epoch_of(correlation)) await(correlation, left - 1);
  }

  [[nodiscard]] bool awaits_records(wire::Epoch first, wire::Epoch last) const {
    for (std::size_t slot = 0; slot < kSlots; ++slot) {
      if (awaited_[slot].load(std::memory_order_relaxed) != 0 &&
          epochs_.value_in_slot(slot) - first <= last - first)
        return true;
    }
    return false;
  }

 private:
  static constexpr std::size_t kSlots = std::size_t{1} << 18;

  RecentValues<kSlots> epochs_;
  std::array<std::atomic<std::uint16_t>, kSlots> awaited_{};
};
inline RecentLaunches recent_launches;

// By correlation id: the id of the call that last recorded the event which this call waits for.
inline RecentValues<std::size_t{1} << 16> event_recordings;

}  // namespace kerntap::interpose::cuda
