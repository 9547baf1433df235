#include "analysis/compare/profile.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/error.hpp"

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

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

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
  }
  metric.ns = usual_time(times, on_gpu);
  if (metric.ns <= 0) return {metric, {}};
  for (double& time : times) time = std::abs(time / metric.ns - 1);
  const auto count = static_cast<double>(times.size());
  const double squares = std::inner_product(times.begin(), times.end(), times.begin(), 0.0);
  // A hiccup inflates the standard deviation; chance often inflates the median of a few deviations.
  const double scatter =
      std::min(std::sqrt(squares / std::max(count - 1, 1.0)), kDeviationPerMad * median(times));
  return {metric,
          {kLeastCallNoise * std::sqrt(all.squared_ns) / static_cast<double>(all.ns),
           scatter / std::sqrt(count), times.size()}};
}

bool waits(const MetricKey& key) {
  if (key.measure == Measure::Kernel) return is_communication_kernel(key.name);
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
    metric.error = borrows ? kernel_error(errors, noisiness) : std::max(errors.assumed, errors.measured);
    if (waits(key) && errors.units > 0 && errors.units < kFewUnits)
      metric.error = std::max(metric.error, kWaitingNoise / std::sqrt(static_cast<double>(errors.units)));
    metrics.emplace(key, std::move(metric));
  }
  return metrics;
}

Metric pool(const std::vector<Metric>& runs, bool on_gpu) {
  const double prior_spread = on_gpu ? kGpuSpread : kHostSpread;
  Metric pooled = std::ranges::max(runs, {}, [](const Metric& run) { return run.counts.mean; });
  std::vector<double> times;
  double squared_errors = 0;
  for (const Metric& run : runs) {
    for (double Counts::* field : {&Counts::low_median, &Counts::high_median, &Counts::most}) {
      pooled.counts.*field = std::max(pooled.counts.*field, run.counts.*field);
    }
    times.push_back(run.ns);
    squared_errors += run.error * run.error;
  }
  const auto count = static_cast<double>(runs.size());
  pooled.ns = on_gpu ? usual_time(times, true) : median(times);
  pooled.error = std::sqrt(squared_errors) / count;
  double squares = 0;
  for (const double time : times) squares += pooled.ns > 0 ? std::pow(time / pooled.ns - 1, 2) : 0;
  // The runs' own errors explain part of their differences, and are counted already.
  squares = std::max(squares - squared_errors * (1 - 1 / count), 0.0) + prior_spread * prior_spread;
  // A new run differs from the pool by its own spread and by that of the pool's middle.
  pooled.spread = std::sqrt(squares / count * (count > 1 ? 1 + 1 / count : 1));
  return pooled;
}

}  // namespace

Counts& Counts::operator+=(const Counts& other) {
  mean += other.mean;
  low_median += other.low_median;
  high_median += other.high_median;
  most += other.most;
  return *this;
}

bool is_gpu_time(const Profile& profile, Measure measure) {
  return measure == Measure::Kernel || measure == Measure::Copy ||
         (measure == Measure::Site && !profile.gpus.empty());
}

bool is_compute(const MetricKey& key) {
  return key.measure == Measure::Kernel && !is_communication_kernel(key.name);
}

Profile make_profile(std::span<const Summary> runs) {
  const Summary& first = runs.front();
  Profile profile{runs.size(),         first.ranks().size(),
                  first.samples.steps, std::ssize(first.samples.cycles),
                  first.gpu_models(),  {}};
  std::map<MetricKey, std::vector<Metric>> measured;
  for (const Summary& run : runs) {
    const Samples& samples = run.samples;
    if (run.gpu_models() != profile.gpus || (samples.steps != 0) != profile.has_steps()) {
      throw Error("cannot pool " + first.traces.front().path + " and " + run.traces.front().path +
                  ": they ran on different GPU models, or only one has steps");
    }
    profile.ranks = std::min(profile.ranks, run.ranks().size());
    if (samples.steps != profile.steps) profile.steps = -1;
    if (std::ssize(samples.cycles) != profile.cycles) profile.cycles = -1;
    for (auto& [key, metric] : measure_run(profile, samples)) measured[key].push_back(std::move(metric));
  }
  for (const auto& [key, metrics] : measured) {
    profile.metrics[key] = pool(metrics, is_gpu_time(profile, key.measure));
  }
  return profile;
}

}  // namespace kerntap::analysis
