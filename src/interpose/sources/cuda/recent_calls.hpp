// What recent CUDA calls leave for their GPU records, which come later and on another thread.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

namespace kerntap::interpose::cupti {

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

 private:
  std::array<std::atomic<std::uint64_t>, Slots> slots_{};
};

// By correlation id: the segment that a call was made in, or 0 for a call that was not recorded.
inline RecentValues<std::size_t{1} << 18> launch_epochs;
// By correlation id: the id of the call that last recorded the event which this call waits for.
inline RecentValues<std::size_t{1} << 16> awaited_records;

}  // namespace kerntap::interpose::cupti
