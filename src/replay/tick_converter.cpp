#include "replay/tick_converter.hpp"

namespace kerntap::replay {

TickConverter::TickConverter(std::vector<wire::ClockPoint> points, std::int64_t base_ns) {
  // Points closer than this would turn their own error into a visible change of pace.
  constexpr std::int64_t kClosestNs = wire::kMillisecond;
  std::ranges::sort(points, {}, &wire::ClockPoint::ticks);
  for (wire::ClockPoint point : points) {
    point.unix_ns = std::clamp<std::int64_t>(
        static_cast<std::int64_t>(static_cast<std::uint64_t>(point.unix_ns) - base_ns), 0, kLatestNs / 2);
    const std::int64_t gap_ns = points_.size() < 2 ? 1 : kClosestNs;
    if (points_.empty() ||
        (point.ticks > points_.back().ticks && point.unix_ns - points_.back().unix_ns >= gap_ns))
      points_.push_back(point);
  }
  // A recording that was cut before its second point holds no events either.
  if (points_.size() < 2) points_ = {{0, 0}, {~wire::Ticks{0}, 0}};
}

void TickConverter::select(wire::Ticks ticks) {
  const auto after =
      std::ranges::upper_bound(points_.begin() + 1, points_.end() - 1, ticks, {}, &wire::ClockPoint::ticks);
  anchor_ = after[-1];
  from_ = after - 1 == points_.begin() ? 0 : anchor_.ticks;
  until_ = after + 1 == points_.end() ? ~wire::Ticks{0} : after->ticks;
  ns_per_tick_ = static_cast<double>(after->unix_ns - anchor_.unix_ns) /
                 static_cast<double>(after->ticks - anchor_.ticks);
}

}  // namespace kerntap::replay
