#include "analysis/compare/conditions.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "analysis/compare/statistics.hpp"

namespace kerntap::analysis {
namespace {

using Witnesses = std::vector<Witness>;

// Fewer than this say nothing about each other's noise.
constexpr std::size_t kFewWitnesses = 5;
// The longest are enough, and bound the work for each time that is judged.
constexpr std::size_t kMostWitnesses = 200;
// A few witnesses moved alike if they lie this close together.
constexpr double kAlike = 0.15;
// A witness this many deviations from the others has changed, and says nothing about noise.
constexpr double kOutlier = 8;
// The most that the witnesses' variance may be, over what their own noise predicts, on a calm GPU.
constexpr double kCalm = 1.15;
// The parts of a kernel's variance that may belong to the kernel as a whole, and not to its single launches.
constexpr std::array kWholeKernelParts = {0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0};
// Below any timer's resolution. It keeps the arithmetic finite for equal times.
constexpr double kLeastVariance = 1e-12;

std::vector<double> moves(const Witnesses& witnesses) {
  std::vector<double> all;
  for (const Witness& witness : witnesses) all.push_back(witness.move);
  return all;
}

Witnesses without(Witnesses witnesses, const MetricKey& key) {
  std::erase_if(witnesses, [&](const Witness& witness) { return witness.key == key; });
  return witnesses;
}

// Too few to outvote one that changed. So it is their middle if they agree, and else the move they all share.
double shift_of_few(const Witnesses& witnesses) {
  if (witnesses.empty()) return 0;
  const auto [least, most] = std::ranges::minmax(moves(witnesses));
  return most - least < kAlike ? median(moves(witnesses)) : std::clamp(0.0, least, most);
}

// Noise scatters moves to both sides, and a slow machine moves them all. A tight group that kept its time,
// with a gap above it and hardly any below, shows a sound machine, however many others slowed.
std::size_t keep_only_unmoved(Witnesses& witnesses) {
  for (const double band : {0.08, 0.04, 0.02, 0.01}) {
    std::size_t unmoved = 0;
    std::size_t slowed = 0;
    double launches = 0;
    double unmoved_launches = 0;
    for (const Witness& witness : witnesses) {
      unmoved += std::abs(witness.move) <= band ? 1 : 0;
      launches += 1 / witness.launch_variance;
      unmoved_launches += std::abs(witness.move) <= band ? 1 / witness.launch_variance : 0;
      slowed += witness.move > std::max(2.5 * band, 0.08) ? 1 : 0;
    }
    const std::size_t between = witnesses.size() - unmoved - slowed;
    const std::size_t enough = std::max(band > 0.02 ? kFewWitnesses : 3, witnesses.size() / 8);
    if (unmoved < enough || slowed < std::max<std::size_t>(3, witnesses.size() / 5) || 6 * between > unmoved)
      continue;
    // Kernels that run only at the start keep their time on a GPU that then throttles.
    if (unmoved_launches < launches / 10) continue;
    std::erase_if(witnesses, [&](const Witness& witness) { return witness.move > 2 * band; });
    return unmoved;
  }
  return 0;
}

// An outlier must be one whether the noise is each launch's or each kernel's.
void drop_outliers(Witnesses& witnesses) {
  const double middle = median(moves(witnesses));
  const auto per_launch = [&](const Witness& witness) {
    return (witness.move - middle) / std::sqrt(witness.launch_variance);
  };
  std::vector<double> scaled;
  for (const Witness& witness : witnesses) scaled.push_back(per_launch(witness));
  const double launch_limit = kOutlier * robust_deviation(scaled);
  const double kernel_limit = kOutlier * robust_deviation(moves(witnesses));
  std::erase_if(witnesses, [&](const Witness& witness) {
    return std::abs(witness.move - middle) > kernel_limit && std::abs(per_launch(witness)) > launch_limit;
  });
}

struct Fit {
  double shift = 0;
  double shift_variance = 0;
  double variance = 0;  // of one more kernel's move about the shift
  double log_likelihood = 0;
  double weight = 1;  // among the mixes
};

// Weighted least squares, for one way to divide the noise between kernels and launches.
Fit fit(const Witnesses& witnesses, double whole_kernel_part, double launch_variance) {
  const auto shape = [&](double of_launches) {
    return whole_kernel_part + (1 - whole_kernel_part) * of_launches;
  };
  double weights = 0;
  double sum = 0;
  double log_shapes = 0;
  for (const Witness& witness : witnesses) {
    weights += 1 / shape(witness.launch_variance);
    sum += witness.move / shape(witness.launch_variance);
    log_shapes += std::log(shape(witness.launch_variance));
  }
  const double shift = sum / weights;
  double squares = kLeastVariance;
  for (const Witness& witness : witnesses)
    squares += std::pow(witness.move - shift, 2) / shape(witness.launch_variance);
  const auto freedom = static_cast<double>(witnesses.size() - 1);
  const double scale = squares / freedom;
  return {shift, scale / weights, scale * shape(launch_variance),
          -(freedom * std::log(scale) + log_shapes + std::log(weights)) / 2};
}

// The noise of single launches averages out in a kernel that runs often; that of a kernel as a whole, as from
// where its data lies, does not. The witnesses seldom settle which it is, so each mix counts by its
// likelihood.
std::vector<Fit> fit_each_mix(const Witnesses& witnesses, double launch_variance) {
  std::vector<Fit> fits;
  fits.reserve(kWholeKernelParts.size());
  for (const double part : kWholeKernelParts) fits.push_back(fit(witnesses, part, launch_variance));
  const double best = std::ranges::max(fits, {}, &Fit::log_likelihood).log_likelihood;
  double weights = 0;
  for (Fit& one : fits) weights += one.weight = std::exp(one.log_likelihood - best);
  for (Fit& one : fits) one.weight /= weights;
  return fits;
}

// With no `launch_variance`, the bar is that of the shift alone.
Allowance gpu_allowance(Witnesses witnesses, std::optional<double> launch_variance, double chance) {
  if (witnesses.size() < kFewWitnesses) return {witnesses.size() < 2 ? 0 : shift_of_few(witnesses), 0};
  drop_outliers(witnesses);
  const auto bar_of = [&](const Fit& one) {
    const double variance = one.shift_variance + (launch_variance ? one.variance : 0);
    return errors_for(std::min(chance / one.weight, 0.5), witnesses.size() - 1) * std::sqrt(variance);
  };
  Fit mean;
  double bar = 0;
  for (const Fit& one : fit_each_mix(witnesses, launch_variance.value_or(1))) {
    for (double Fit::* field : {&Fit::shift, &Fit::shift_variance, &Fit::variance})
      mean.*field += one.*field * one.weight;
    // An unlikely mix with much noise hardly moves the mean, but may cause most false alarms.
    if (one.weight > chance) bar = std::max(bar, bar_of(one));
  }
  // A shift that chance explains would only add its own error.
  const bool is_shifted = mean.shift * mean.shift > 4 * mean.shift_variance;
  return {is_shifted ? mean.shift : 0, std::max(bar, bar_of(mean))};
}

// Each operator has one vote, however short: a larger model slows the long ones, a slow machine all of them.
Allowance host_allowance(const Witnesses& witnesses, double chance) {
  if (witnesses.size() < kFewWitnesses) {
    // One operator is as likely to have changed as another. A launch call's work is not the program's.
    const bool lone = witnesses.size() == 1 && witnesses.front().key.measure == Measure::Operator;
    return {lone ? 0 : shift_of_few(witnesses), 0};
  }
  return {median(moves(witnesses)),
          errors_for(chance, witnesses.size() - 1) * robust_deviation(moves(witnesses))};
}

}  // namespace

double own_noise(const Metric& before, const Metric& after, std::size_t runs_after) {
  const double spread_after = runs_after > 1 ? after.spread / std::sqrt(runs_after + 1) : 0;
  return std::hypot(std::hypot(before.error, before.spread), after.error, spread_after);
}

Conditions::Conditions(const Profile& before, const Profile& after)
    : stalls_(std::log1p(std::max(before.stalls, after.stalls))) {
  const Unit unit = after.has_steps() ? Unit::Step : Unit::Cycle;
  for (const auto* entry : ranked(after.metrics, &Metric::ns)) {
    const auto& [key, now] = *entry;
    const auto found = before.metrics.find(key);
    if (key.unit != unit || found == before.metrics.end()) continue;
    const Metric& then = found->second;
    if (then.ns <= 0 || now.ns <= 0 || now.counts.high_median == 0 ||
        now.counts.high_median != then.counts.high_median) {
      continue;
    }
    Witnesses* side = is_compute(key) ? &gpu_ : is_host_work(key) ? &host_ : nullptr;
    if (side != nullptr && side->size() < kMostWitnesses)
      side->push_back({key, std::log(now.ns / then.ns), std::max(now.launch_variance, kLeastVariance),
                       own_noise(then, now, after.runs)});
  }
  unmoved_ = keep_only_unmoved(gpu_);
  constexpr double kChanceOfOneError = 0.16;
  gpu_wait_ =
      gpu_allowance(gpu_, 1 / static_cast<double>(std::max<std::int64_t>(after.steps, 1)), kChanceOfOneError);
}

Allowance Conditions::on_gpu(const MetricKey& key, double launch_variance, double chance) const {
  return gpu_allowance(without(gpu_, key), launch_variance, chance);
}

bool Conditions::is_gpu_calm(const MetricKey& key) const {
  const Witnesses others = without(gpu_, key);
  if (others.size() < kFewWitnesses) return false;
  const double shift = median(moves(others));
  double squares = 0;
  for (const Witness& witness : others) squares += std::pow((witness.move - shift) / witness.own_noise, 2);
  return squares < kCalm * static_cast<double>(others.size() - 1);
}

Allowance Conditions::on_host(const MetricKey& key, double chance) const {
  Allowance allowance = host_allowance(without(host_, key), chance);
  // The stalls are measured on a small part of the work, so they are uncertain too.
  allowance.bar = stalls_ + std::hypot(allowance.bar, stalls_ / 2);
  if (key.measure == Measure::Range && !gpu_.empty()) {  // it may be waiting for the GPU
    allowance.shift = std::max(allowance.shift, gpu_wait_.shift);
    allowance.bar = std::hypot(allowance.bar, errors_for(chance) * gpu_wait_.bar);
  }
  return allowance;
}

Allowance Conditions::whole_gpu(double chance) const {
  // Of two kernels, each is judged alone.
  return gpu_.size() < 3 ? Allowance{} : gpu_allowance(gpu_, std::nullopt, chance);
}

Allowance Conditions::whole_host(double chance) const {
  const Allowance one = host_allowance(host_, chance);
  return {one.shift, one.bar / std::sqrt(std::max(static_cast<double>(host_.size()), 1.0))};
}

}  // namespace kerntap::analysis
