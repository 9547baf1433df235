#include "collect/clock.hpp"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "collect/procfs.hpp"
#include "wire/clock_pair.hpp"

namespace kerntap::collect {
namespace {

// The kernel takes the counter off this list when it finds that cores disagree.
bool kernel_trusts_counter() {
  const std::string sources =
      read_small_file("/sys/devices/system/clocksource/clocksource0/available_clocksource");
  return sources.empty() || lists_counter(sources);
}

}  // namespace

bool lists_counter(const std::string& clock_sources) {
  std::istringstream names(clock_sources);
  return std::any_of(std::istream_iterator<std::string>(names), {},
                     [](const std::string& name) { return name == "tsc" || name == "arch_sys_counter"; });
}

Clock::Clock()
    : use_counter_(processor::counter_is_invariant() && kernel_trusts_counter()),
      unix_minus_monotonic_ns_(wire::clock_ns(CLOCK_REALTIME) - wire::clock_ns()),
      first_point_(point()) {}

wire::ClockPoint Clock::point() const {
  const auto pair = wire::closest_pair([this] { return ticks(); }, [] { return wire::clock_ns(); });
  return {pair.ticks, pair.ns + unix_minus_monotonic_ns_};
}

std::int64_t Clock::base_ns() const {
  constexpr std::int64_t kQuarterYearNs = 7'889'238 * wire::kSecond;
  return first_point_.unix_ns / kQuarterYearNs * kQuarterYearNs;
}

}  // namespace kerntap::collect
