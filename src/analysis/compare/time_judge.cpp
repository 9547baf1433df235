#include "analysis/compare/time_judge.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "analysis/compare/statistics.hpp"

namespace kerntap::analysis {
namespace {

// A time must pass two tests: against its own noise, and against the scatter of the others' moves.
// For the first, the chance that noise alone gives the change must be below this: 3.25 standard errors.
constexpr double kOwnChance = 0.0006;
// A miss costs most in the main kernels, so they share a further chance, by the square of their time.
// No one of them takes so much that a program with a few large kernels has more false alarms.
constexpr double kOwnChanceOfMainKernels = 0.02;
constexpr double kMostChance = 0.0025;
// The second test is the one that decides under heavy noise, so all kernels together get only this chance.
constexpr double kChanceOfAllKernels = 0.003;
// Where the others show no more noise than the first test assumes, that test decides for the main kernels.
constexpr double kChanceWhenCalm = 0.04;
constexpr double kMainWeight = 0.1;
constexpr double kLeastChance = 0.00001;
constexpr double kWeightOfTotal = 0.02;
constexpr double kHostChance = 0.001;
// A change's least share of the step's compute time or host time, which keeps trifles out.
constexpr double kLeastGpuShare = 0.004;
constexpr double kLeastHostShare = 0.02;
constexpr double kLeastHostNs = 100'000;
// A hiccup is far likelier than the bell curve says, so what may be one must be this much larger.
constexpr double kHiccupFactor = 3;
// Times count as not judged if noise would hide a slowdown of this much.
constexpr double kTooNoisyOnGpu = 0.3;
constexpr double kTooNoisyOnHost = 1;

// Over several steps or runs a hiccup is left out as an outlier. With fewer, the change must show both in the
// longest launch, if that is much of the time, and in the rest. If it does not, this is the larger of their
// moves.
std::optional<double> hiccup(const Metric& before, const Metric& after, double move, double shift) {
  const double sign = move > 0 ? 1 : -1;
  const double whole = sign * (move - shift);
  if (after.longest_ns <= 0) return {};
  if (after.counts.most == 1) return whole;
  if (before.longest_ns <= 0 || before.longest_ns >= before.ns || after.longest_ns >= after.ns) return {};
  const double longest = sign * (std::log(after.longest_ns / before.longest_ns) - shift);
  const double rest =
      sign * (std::log((after.ns - after.longest_ns) / (before.ns - before.longest_ns)) - shift);
  const double least = before.longest_ns > before.ns / 3 ? std::min(longest, rest) : rest;
  return least < whole / 2 ? std::optional(std::max(longest, rest)) : std::nullopt;
}

bool is_total(const MetricKey& key) { return key.measure == Measure::Site && key.name == kAllGpuWork; }

}  // namespace

TimeJudge::TimeJudge(const Profile& before, const Profile& after, const Thresholds& thresholds,
                     Conditions conditions, bool excuse_shift)
    : before_(before),
      after_(after),
      thresholds_(thresholds),
      conditions_(std::move(conditions)),
      excuse_shift_(excuse_shift) {
  std::array<double, 2> operators{};
  for (const auto& [key, metric] : before.metrics) {
    const auto unit = static_cast<std::size_t>(key.unit);
    Sizes& sizes = sizes_[unit];
    if (is_compute(key)) {
      sizes.gpu_ns += metric.ns;
      sizes.squared_gpu_ns += metric.ns * metric.ns;
    }
    if (key.measure == Measure::Operator)
      sizes.host_ns = std::max(sizes.host_ns, operators[unit] += metric.ns);
    if (key.measure == Measure::Range || key.measure == Measure::Call)
      sizes.host_ns = std::max(sizes.host_ns, metric.ns);
  }
}

Side TimeJudge::side_of(const MetricKey& key) const {
  return is_gpu_time(before_, key.measure) ? Side::Gpu : Side::Host;
}

double TimeJudge::threshold(Side side) const {
  return side == Side::Gpu ? thresholds_.gpu_time : thresholds_.host_time;
}

double TimeJudge::weight(const MetricKey& key, const Metric& before) const {
  if (is_total(key)) return kWeightOfTotal;
  return is_compute(key) ? before.ns * before.ns / sizes(key.unit).squared_gpu_ns : 0;
}

double TimeJudge::gpu_chance(const MetricKey& key, const Metric& before) const {
  const double share = weight(key, before);
  const bool is_trusted = share >= kMainWeight && conditions_.is_gpu_calm(key);
  return std::max(share * (is_trusted ? kChanceWhenCalm : kChanceOfAllKernels), kLeastChance);
}

Allowance TimeJudge::allowance(const MetricKey& key, const Metric& before, const Metric& after) const {
  if (side_of(key) == Side::Host) return conditions_.on_host(key, kHostChance);
  return conditions_.on_gpu(key, after.launch_variance, gpu_chance(key, before));
}

bool TimeJudge::moved(const MetricKey& key, const Metric& before, const Metric& after) const {
  if (before.ns <= 0 || after.ns <= 0) return false;
  const Side side = side_of(key);
  const double move = std::log(after.ns / before.ns);
  // A model has hundreds of modules, and each adds a chance of a false alarm.
  const bool is_host_module = key.measure == Measure::Module && side == Side::Host;
  const double least_move = std::log1p(threshold(side) * (is_host_module ? 2 : 1));
  // A stall may fall anywhere in a step, so a short range can take all of the step's.
  const double host_share = std::max(kLeastHostShare, std::expm1(conditions_.stalls()));
  const double least_ns = side == Side::Gpu ? kLeastGpuShare * sizes(key.unit).gpu_ns
                                            : std::max(host_share * sizes(key.unit).host_ns, kLeastHostNs);
  if (std::abs(move) <= least_move || std::abs(after.ns - before.ns) < least_ns) return false;

  const Allowance allowed = allowance(key, before, after);
  const double shift = excuse_shift_ ? allowed.shift : 0;
  const double beyond_shift = move > 0 ? move - shift : shift - move;
  const double effect = std::min(std::abs(move), beyond_shift);
  const double own_bar =
      own_noise(before, after, after_.runs) *
      errors_for(std::clamp(weight(key, before) * kOwnChanceOfMainKernels, kOwnChance, kMostChance));
  if (effect <= least_move) return false;
  // A GPU's noise multiplies, alike in both directions. A host's only adds.
  if (side == Side::Host) return std::expm1(effect) > own_bar && beyond_shift > allowed.bar;
  if (effect <= own_bar || beyond_shift <= allowed.bar) return false;
  const std::optional<double> lone = hiccup(before, after, move, shift);
  if (!lone) return true;
  // The more launches, the larger the worst of their hiccups. The total leaves it to the kernel's own test.
  const double one_launch = conditions_.on_gpu(key, 1, kMostChance).bar * std::cbrt(after.counts.most);
  return !is_total(key) && *lone > kHiccupFactor * one_launch;
}

bool TimeJudge::is_only_more_of_it(const MetricKey& key, const Metric& before, const Metric& after) const {
  const double then = before.counts.high_median;
  const double now = after.counts.low_median;
  if (now <= then) return false;
  const double shift = excuse_shift_ ? std::max(allowance(key, before, after).shift, 0.0) : 0;
  return after.ns * then <= before.ns * now * (1 + threshold(side_of(key))) * std::exp(shift);
}

double TimeJudge::overall_change(Side side) const {
  const Allowance whole =
      side == Side::Gpu ? conditions_.whole_gpu(kOwnChance) : conditions_.whole_host(kOwnChance);
  return std::abs(whole.shift) > whole.bar ? std::expm1(whole.shift) : 0;
}

std::string TimeJudge::describe_overall(Side side) const {
  if (side == Side::Gpu && conditions_.unmoved() != 0) {
    return fmt::format(
        "many kernels are slower while {} kept their time: that looks like the program, not the "
        "machine",
        conditions_.unmoved());
  }
  const double change = overall_change(side);
  if (std::abs(std::log1p(change)) <= std::log1p(threshold(side))) return {};
  return fmt::format("{} moved together, by {:+.0f}%: that looks like a {} machine, not the program",
                     side == Side::Gpu ? "the kernels' times" : "the host's times", 100 * change,
                     change > 0 ? "slower" : "faster");
}

std::string TimeJudge::describe_noise(Side side) const {
  for (const auto* entry : ranked(before_.metrics, &Metric::ns)) {
    const auto& [key, before] = *entry;
    const auto after = after_.metrics.find(key);
    const bool fits =
        side == Side::Gpu ? is_compute(key) : side_of(key) == Side::Host && key.measure != Measure::Module;
    if (!fits || (key.unit == Unit::Step) != before_.has_steps() || after == after_.metrics.end()) continue;
    // Steps that do different work scatter on any machine.
    if (before.ns <= 0 || after->second.ns <= 0 || before.counts.low_median != before.counts.high_median)
      continue;
    const double own_bar = errors_for(kMostChance) * own_noise(before, after->second, after_.runs);
    const double hidden = std::max(std::expm1(allowance(key, before, after->second).bar),
                                   side == Side::Gpu ? std::expm1(own_bar) : own_bar);
    if (hidden <= std::max(threshold(side), side == Side::Gpu ? kTooNoisyOnGpu : kTooNoisyOnHost)) return {};
    return fmt::format("{} is too noisy to judge: {} could slow by {:.0f}% unnoticed",
                       side == Side::Gpu ? "GPU time" : "host time",
                       key.measure == Measure::Kernel ? short_name(key.name) : key.name, 100 * hidden);
  }
  return {};
}

}  // namespace kerntap::analysis
