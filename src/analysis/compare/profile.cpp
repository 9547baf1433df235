#include "analysis/compare/profile.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/compare/statistics.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

// A few steps say little about noise, so each single duration is taken to vary by at least this much.
constexpr double kLeastCallNoise = 0.05;
// Work that waits for other ranks or for the host's memory varies by about this much from step to step in
// real traces. It is assumed while there are too few steps to measure it.
constexpr double kWaitingNoise = 0.25;
constexpr std::size_t kFewUnits = 3;
// Fewer kernels than this say nothing about each other's noise.
constexpr std::size_t kFewKernels = 8;
// The spread between runs, until pooled runs measure it. It weighs as much as one run.
constexpr double kGpuSpread = 0.02;
constexpr double kHostSpread = 0.15;
// A unit further than this from the usual is a warm-up or a hiccup.
constexpr double kOutlier = 0.25;
// The standard deviation over the median absolute deviation, for normal noise.
constexpr double kDeviationPerMad = 1.4826;
// Work shorter than this in a step seldom loses the processor, so its usual time is an undisturbed one.
constexpr double kShortNs = 1e6;
// Less than this in all is too little to show stalls.
constexpr double kLeastShortNs = 2e5;
constexpr std::size_t kMostHolders = 50;

// A busy host only ever adds time, so there the faster units are the true ones.
double usual_time(std::vector<double> times, bool on_gpu) {
  std::ranges::sort(times);
  const double middle = on_gpu ? median(times) : times[times.size() / 4];
  std::erase_if(times, [&](double time) { return std::abs(time - middle) > kOutlier * middle; });
  return times.empty() ? middle : std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
}

Counts counts_of(const Series& series, std::size_t units) {
  std::vector<double> counts;
  counts.reserve(series.units.size());
  for (const auto& [unit, sample] : series.units) counts.push_back(static_cast<double>(sample.count));
  std::ranges::sort(counts);
  const std::size_t zeros = units - counts.size();
  const auto at = [&](std::size_t place) { return place < zeros ? 0 : counts[place - zeros]; };
  return {std::reduce(counts.begin(), counts.end()) / static_cast<double>(units), at((units - 1) / 2),
          at(units / 2), counts.back()};
}

// Two views of one metric's standard error, as fractions of its time.
struct Errors {
  double assumed = 0;   // from the number and lengths of its calls
  double measured = 0;  // from the scatter of its units
  std::size_t units = 0;
};

std::pair<Metric, Errors> measure(const Series& series, std::size_t units, bool on_gpu) {
  Metric metric{.counts = counts_of(series, units), .places = {}};
  for (const auto& [place, sample] : series.places) {
    metric.places[place] = {static_cast<double>(sample.count) / static_cast<double>(units),
                            static_cast<double>(sample.ns) / static_cast<double>(units)};
  }

  Sample all;
  std::vector<double> times;
  for (const auto& [unit, sample] : series.units) {
    all += sample;
    times.push_back(static_cast<double>(sample.ns));
    metric.longest_ns += static_cast<double>(sample.longest_ns) / static_cast<double>(series.units.size());
  }
  metric.ns = usual_time(times, on_gpu);
  if (!on_gpu || times.size() >= kFewUnits) metric.longest_ns = 0;
  if (metric.ns <= 0) return {metric, {}};
  metric.launch_variance = all.squared_ns / std::pow(static_cast<double>(all.ns), 2);
  for (double& time : times) time = std::abs(time / metric.ns - 1);
  const auto count = static_cast<double>(times.size());
  const double squares = std::inner_product(times.begin(), times.end(), times.begin(), 0.0);
  // A hiccup inflates the standard deviation; chance often inflates the median of a few deviations.
  const double scatter =
      std::min(std::sqrt(squares / std::max(count - 1, 1.0)), kDeviationPerMad * median(times));
  return {metric,
          {kLeastCallNoise * std::sqrt(metric.launch_variance), scatter / std::sqrt(count), times.size()}};
}

bool waits(const MetricKey& key) {
  if (key.measure == Measure::Kernel) return key.is_communication;
  return key.measure == Measure::Copy && is_host_copy(key.name);
}

// A kernel's own few steps measure its noise poorly, but all kernels together measure the GPU's well. So each
// starts from that, and its own scatter counts only for what lies two standard errors beyond it.
double kernel_error(const Errors& errors, double noisiness) {
  const double usual = std::pow(errors.assumed * noisiness, 2);
  const double chance =
      errors.units < 2 ? 0 : 2 * usual * std::sqrt(2.0 / static_cast<double>(errors.units - 1));
  return std::sqrt(std::max(usual, std::pow(errors.measured, 2) - chance));
}

// A few steps often understate their own scatter. This widens it about as Student's t would.
double lone_error(const Errors& errors, bool on_gpu) {
  const double widening = on_gpu && errors.units > 1 ? 1 + 2 / static_cast<double>(errors.units - 1) : 1;
  return std::max(errors.assumed, errors.measured * widening);
}

std::map<MetricKey, Metric> measure_run(const Profile& profile, const Samples& samples) {
  std::map<MetricKey, std::pair<Metric, Errors>> all;
  std::vector<double> ratios;
  for (const auto& [key, series] : samples.series) {
    const std::size_t units = key.unit == Unit::Step ? samples.steps : samples.cycles.size();
    const Errors& errors = (all[key] = measure(series, units, is_gpu_time(profile, key.measure))).second;
    if (is_compute(key) && errors.units > 1) ratios.push_back(errors.measured / errors.assumed);
  }
  const double noisiness = ratios.size() < kFewKernels ? 1 : std::max(median(ratios), 1.0);
  std::map<MetricKey, Metric> metrics;
  for (auto& [key, both] : all) {
    auto& [metric, errors] = both;
    const bool borrows = is_compute(key) && ratios.size() >= kFewKernels;
    metric.error =
        borrows ? kernel_error(errors, noisiness) : lone_error(errors, is_gpu_time(profile, key.measure));
    if (waits(key) && errors.units > 0 && errors.units < kFewUnits)
      metric.error = std::max(metric.error, kWaitingNoise / std::sqrt(static_cast<double>(errors.units)));
    metrics.emplace(key, std::move(metric));
  }
  return metrics;
}

// A busy machine takes the processor away at random, so short operations are slow in some steps and not in
// others. A slower program is slower in every step. The upper quartile leaves out the steps that warm up.
double stalls_of(const Samples& samples, const std::map<MetricKey, Metric>& metrics) {
  std::map<std::int64_t, std::pair<double, double>> steps;  // the usual time, and the time beyond it
  for (const auto& [key, series] : samples.series) {
    const Metric& metric = metrics.at(key);
    if (key.unit != Unit::Step || !is_host_work(key) || metric.ns > kShortNs) continue;
    for (const auto& [step, sample] : series.units) {
      if (static_cast<double>(sample.count) != metric.counts.high_median) continue;
      steps[step].first += metric.ns;
      steps[step].second += static_cast<double>(sample.ns) - metric.ns;
    }
  }
  std::vector<double> losses;
  for (const auto& [step, times] : steps) {
    if (times.first >= kLeastShortNs) losses.push_back(times.second / times.first);
  }
  return losses.size() < kFewUnits ? 0 : std::max(quantile(losses, 0.75), 0.0);
}

struct RunMetric : Metric {
  std::size_t run = 0;
};
using Measured = std::map<MetricKey, std::vector<RunMetric>>;

// How slow the GPU was in each run, against the others. That is the machine's noise, and no one kernel's.
std::vector<double> gpu_paces(const Measured& measured, std::size_t runs) {
  std::vector<std::vector<double>> ratios(runs);
  for (const auto& [key, metrics] : measured) {
    if (!is_compute(key) || metrics.size() != runs) continue;
    std::vector<double> times;
    for (const Metric& metric : metrics) times.push_back(metric.ns);
    if (std::ranges::min(times) <= 0) continue;
    const double usual = median(times);
    for (std::size_t run = 0; run < runs; ++run) ratios[run].push_back(times[run] / usual);
  }
  std::vector<double> paces;
  paces.reserve(runs);
  for (const auto& of_run : ratios) paces.push_back(of_run.size() < kFewKernels ? 1 : median(of_run));
  return paces;
}

Metric pool(const std::vector<RunMetric>& runs, bool on_gpu) {
  const double prior_spread = on_gpu ? kGpuSpread : kHostSpread;
  Metric pooled = std::ranges::max(runs, {}, [](const Metric& run) { return run.counts.mean; });
  std::vector<double> times;
  double squared_errors = 0;
  double longest_share = 0;
  for (const Metric& run : runs) {
    for (double Counts::* field : {&Counts::low_median, &Counts::high_median, &Counts::most}) {
      pooled.counts.*field = std::max(pooled.counts.*field, run.counts.*field);
    }
    times.push_back(run.ns);
    squared_errors += run.error * run.error;
    longest_share += run.ns > 0 ? run.longest_ns / run.ns : 0;
  }
  const auto count = static_cast<double>(runs.size());
  pooled.ns = on_gpu ? usual_time(times, true) : median(times);
  pooled.longest_ns = runs.size() < kFewUnits ? pooled.ns * longest_share / count : 0;
  pooled.launch_variance /= count;
  pooled.error = std::sqrt(squared_errors) / count;
  double squares = 0;
  for (const double time : times) squares += pooled.ns > 0 ? std::pow(time / pooled.ns - 1, 2) : 0;
  // The runs' own errors explain part of their differences, and are counted already.
  squares = std::max(squares - squared_errors * (1 - 1 / count), 0.0) + prior_spread * prior_spread;
  // A new run differs from the pool by its own spread and by that of the pool's middle.
  pooled.spread = std::sqrt(squares / count * (count > 1 ? 1 + 1 / count : 1));
  return pooled;
}

Place place_of(const Holder& holder) {
  return {valid_utf8(without_folders(holder.source)),
          valid_utf8(holder.function.empty() ? holder.operator_name : holder.function)};
}

// The highest peak of all runs, and every leak.
void add_memory(const Pools& pools, Profile& profile) {
  for (const auto& [key, pool] : pools.by_key) {
    PoolProfile& pooled = profile.memory[pools.name(key)];
    for (const Growth& growth : pool.growth) {
      if (!growth.is_leak) continue;
      double& bytes = pooled.leaks[place_of(growth.line)];
      bytes = std::max(bytes, static_cast<double>(growth.line.bytes));
    }
    if (static_cast<double>(pool.peak.allocated) <= pooled.peak) continue;
    pooled.peak = static_cast<double>(pool.peak.allocated);
    pooled.holders.clear();
    for (const Holder& holder : std::span(pool.holders).first(std::min(pool.holders.size(), kMostHolders))) {
      if (holder.source != kAllocatedBefore)
        pooled.holders[place_of(holder)] += static_cast<double>(holder.bytes);
    }
  }
}

}  // namespace

void keep_comparable_modules(Profile& before, Profile& after) {
  const auto is_module = [](const auto& entry) { return entry.first.measure == Measure::Module; };
  const auto is_shared = [&](const auto& entry) {
    return is_module(entry) && after.metrics.contains(entry.first);
  };
  if (std::ranges::any_of(before.metrics, is_shared)) return;
  for (Profile* profile : {&before, &after}) std::erase_if(profile->metrics, is_module);
}

Counts& Counts::operator+=(const Counts& other) {
  mean += other.mean;
  low_median += other.low_median;
  high_median += other.high_median;
  most += other.most;
  return *this;
}

bool is_gpu_time(const Profile& profile, Measure measure) {
  return measure == Measure::Kernel || measure == Measure::Copy ||
         ((measure == Measure::Site || measure == Measure::Module) && !profile.gpus.empty());
}

bool is_compute(const MetricKey& key) { return key.measure == Measure::Kernel && !key.is_communication; }

bool is_host_work(const MetricKey& key) {
  return key.measure == Measure::Operator ||
         (key.measure == Measure::Call && call_kind(key.name) == CallKind::Launch);
}

Profile make_profile(std::span<const Summary> runs) {
  const Summary& first = runs.front();
  Profile profile{runs.size(),         first.ranks().size(),
                  first.samples.steps, std::ssize(first.samples.cycles),
                  first.gpu_models(),  {}};
  Measured measured;
  std::vector<double> stalls;
  for (const Summary& run : runs) {
    const Samples& samples = run.samples;
    if (run.gpu_models() != profile.gpus || (samples.steps != 0) != profile.has_steps()) {
      throw Error("cannot pool " + first.traces.front().path + " and " + run.traces.front().path +
                  ": they ran on different GPU models, or only one has steps");
    }
    profile.ranks = std::min(profile.ranks, run.ranks().size());
    if (samples.steps != profile.steps) profile.steps = -1;
    if (std::ssize(samples.cycles) != profile.cycles) profile.cycles = -1;
    add_memory(run.pools, profile);
    std::map<MetricKey, Metric> metrics = measure_run(profile, samples);
    const std::size_t number = stalls.size();
    stalls.push_back(stalls_of(samples, metrics));
    for (auto& [key, metric] : metrics) measured[key].push_back({std::move(metric), number});
  }
  profile.stalls = median(stalls);
  const std::vector<double> paces = gpu_paces(measured, runs.size());
  for (auto& [key, metrics] : measured) {
    for (RunMetric& metric : metrics) {
      const double pace = is_compute(key) ? paces[metric.run] : 1;
      metric.ns /= pace;
      metric.longest_ns /= pace;
    }
    profile.metrics[key] = pool(metrics, is_gpu_time(profile, key.measure));
  }
  return profile;
}

}  // namespace kerntap::analysis
