// Converts a recording's ticks to nanoseconds since the trace's base.
#pragma once

#include <algorithm>
#include <vector>

#include "wire/recording_format.hpp"

namespace kerntap::replay {

// Far from overflowing when two are added or subtracted, whatever a recording holds.
constexpr std::int64_t kLatestNs = std::int64_t{1} << 60;

class TickConverter {
 public:
  TickConverter(std::vector<wire::ClockPoint> points, std::int64_t base_ns);

  // Linear between clock points, and never decreasing.
  std::int64_t ns(wire::Ticks ticks) {
    if (ticks < from_ || ticks >= until_) [[unlikely]]
      select(ticks);
    const double elapsed_ns =
        static_cast<double>(static_cast<std::int64_t>(ticks - anchor_.ticks)) * ns_per_tick_;
    const double limit = kLatestNs / 2.0;
    return std::max<std::int64_t>(
        0, anchor_.unix_ns + static_cast<std::int64_t>(std::clamp(elapsed_ns, -limit, limit)));
  }

 private:
  void select(wire::Ticks ticks);

  std::vector<wire::ClockPoint> points_;  // relative to the base
  wire::ClockPoint anchor_;
  wire::Ticks from_ = 0;
  wire::Ticks until_ = 0;
  double ns_per_tick_ = 1;
};

}  // namespace kerntap::replay
