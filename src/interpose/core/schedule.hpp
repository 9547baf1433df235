// Arithmetic on step numbers and lengths, with no state of the process in it.
#pragma once

#include <algorithm>
#include <array>

#include "wire/settings.hpp"

namespace kerntap::interpose {

enum class Phase : std::uint8_t { Off, Warmup, Record, RecordLast };

// What torch.profiler.schedule does during `step`, counted from 0.
inline Phase phase_of(const wire::Schedule& schedule, std::uint64_t step) {
  if (step < schedule.skip) return Phase::Off;
  const std::uint64_t period = std::uint64_t{schedule.wait} + schedule.warmup + schedule.active;
  const std::uint64_t since_skip = step - schedule.skip;
  if (schedule.repeat > 0 && since_skip / period >= schedule.repeat) return Phase::Off;
  const std::uint64_t position = since_skip % period;
  if (position < schedule.wait) return Phase::Off;
  if (position < std::uint64_t{schedule.wait} + schedule.warmup) return Phase::Warmup;
  return position + 1 < period ? Phase::Record : Phase::RecordLast;
}

// Tells a slow step from the median of the recent ones.
class StepPace {
 public:
  bool is_slow(std::uint64_t length, double factor) {
    const std::size_t known = std::min(count_, recent_.size());
    auto sorted = recent_;
    std::nth_element(sorted.begin(), sorted.begin() + known / 2, sorted.begin() + known);
    recent_[count_++ % recent_.size()] = length;
    return known >= kFewest && static_cast<double>(length) > factor * static_cast<double>(sorted[known / 2]);
  }

 private:
  static constexpr std::size_t kFewest = 5;

  std::array<std::uint64_t, 31> recent_{};
  std::size_t count_ = 0;
};

}  // namespace kerntap::interpose
