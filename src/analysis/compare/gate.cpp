#include "analysis/compare/gate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "support/error.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kMostRanges = 100;

constexpr std::string_view kGpuTime = "GPU time";
constexpr std::string_view kHostTime = "host time";
constexpr std::array<std::string_view, 7> kCounters = {"kernels", "launches",     "syncs",    "allocations",
                                                       "copies",  "bytes copied", "operators"};

// Which of kCounters a metric adds to, if any.
std::string_view counter_of(const MetricKey& key) {
  if (key.measure == Measure::Kernel) return "kernels";
  if (key.measure == Measure::Copy) return "copies";
  if (key.measure == Measure::Bytes) return "bytes copied";
  if (key.measure == Measure::Operator) return "operators";
  const CallKind kind = key.measure == Measure::Call ? call_kind(key.name) : CallKind::Other;
  if (kind == CallKind::Launch) return "launches";
  if (blocks(kind)) return "syncs";
  return kind == CallKind::Allocation || kind == CallKind::PooledAllocation ? "allocations" : "";
}

Counts counter_total(const Profile& profile, Unit unit, std::string_view counter) {
  Counts total;
  for (const auto& [key, metric] : profile.metrics) {
    if (key.unit == unit && counter_of(key) == counter) total += metric.counts;
  }
  return total;
}

// Work that only crossed the edge of the first or last step is no more work.
bool counter_rose(const Profile& before, const Profile& after, Unit unit, std::string_view counter,
                  double threshold) {
  const auto whole_run = [&](const Profile& profile) {
    return Counts{
        .mean = counter_total(profile, Unit::Step, counter).mean * static_cast<double>(profile.steps) +
                counter_total(profile, Unit::Cycle, counter).mean * static_cast<double>(profile.cycles)};
  };
  if (same_units(before, after, Unit::Step) && same_units(before, after, Unit::Cycle) &&
      !count_rose(whole_run(before), whole_run(after), true, 0) &&
      !count_rose(whole_run(after), whole_run(before), true, 0)) {
    return false;
  }
  return count_rose(counter_total(before, unit, counter), counter_total(after, unit, counter),
                    same_units(before, after, unit), threshold);
}

// Catches a kernel that became slower under a new name, and many that each became a little slower.
void add_gpu_total(Profile& profile) {
  const Unit unit = profile.has_steps() ? Unit::Step : Unit::Cycle;
  Metric total;
  for (const auto& [key, metric] : profile.metrics) {
    if (key.unit != unit || !is_gpu_time(profile, key.measure) || metric.counts.high_median == 0) continue;
    total.ns += metric.ns;
    total.error = std::hypot(total.error, metric.error * metric.ns);
    total.spread += metric.spread * metric.ns;
  }
  if (total.ns == 0) return;
  total.error /= total.ns;
  total.spread /= total.ns;
  profile.metrics[{unit, Measure::Site, "all GPU work"}] = total;
}

// Then the time follows from the count, which is judged by its own rules.
bool is_only_more_of_it(const Change& change, double threshold) {
  const double before = change.before.counts.high_median;
  const double after = change.after.counts.low_median;
  return after > before && change.after.ns * before <= change.before.ns * after * (1 + threshold);
}

void require_comparable(const Profile& baseline, const Profile& current) {
  if (!baseline.gpus.empty() && current.gpus.empty()) {
    throw Error(
        "the baseline has GPU work and this run has none; `kerntap doctor` says what can be recorded here");
  }
  if (current.ranks < baseline.ranks && baseline.ranks > 1) {
    throw Error(fmt::format("the baseline has traces of {} ranks, and this run of {}", baseline.ranks,
                            current.ranks));
  }
  if (baseline.has_steps() != current.has_steps()) {
    throw Error(
        fmt::format("only {} has steps; record both the same way, or write the baseline again with --update",
                    baseline.has_steps() ? "the baseline" : "this run"));
  }
}

std::string why_no_times(const Profile& baseline, const Profile& current, const GateOptions& options) {
  if (options.counts_only) return "counts only, as asked";
  if (baseline.gpus == current.gpus) return {};
  return fmt::format("counts only: the baseline is from {}, and this run from {}",
                     baseline.gpus.empty() ? "no GPU" : fmt::to_string(fmt::join(baseline.gpus, ", ")),
                     fmt::join(current.gpus, ", "));
}

}  // namespace

void require_sound(const Summary& run) {
  if (const auto defects = run.defects(); !defects.empty()) throw Error(defects.front());

  for (const TraceSummary& trace : run.traces) {
    // Our own cycles can be empty in a sound run; another profiler's empty file is a failed recording.
    if (run.samples.series.empty() || (trace.wall_ns == 0 && !trace.info.own)) {
      throw Error(trace.path + " is empty: it holds no kernel, call, operator or range");
    }
  }
}

Profile gated(Profile profile) {
  std::map<MetricKey, Metric> kept;
  std::size_t ranges = 0;
  for (const auto* entry : ranked(profile.metrics, &Metric::ns)) {
    auto [key, metric] = *entry;
    const bool is_setup = profile.has_steps() && key.unit == Unit::Cycle;
    if (key.measure == Measure::Range) {
      if (is_setup || metric.counts.high_median == 0 || ++ranges > kMostRanges) continue;
    } else if (counter_of(key).empty() ||
               (key.measure == Measure::Operator &&
                (is_setup || !profile.gpus.empty() || is_backward_wrapper(key.name)))) {
      continue;
    }
    // A call's time is mostly waiting, which the kernels' own times explain better.
    // An operator that most steps lack, such as a weight's initialisation, has too few samples to time.
    const bool is_rare = key.measure == Measure::Operator && metric.counts.high_median == 0;
    if (is_setup || is_rare || key.measure == Measure::Call) metric.ns = 0;
    kept.emplace(key, std::move(metric));
  }
  profile.metrics = std::move(kept);
  return profile;
}

std::vector<std::string> loose_kernels(const Profile& baseline) {
  constexpr double kMainShare = 0.1;
  constexpr double kLooseError = 0.024;
  double whole_ns = 0;
  for (const auto& [key, metric] : baseline.metrics) whole_ns += is_compute(key) ? metric.ns : 0;
  std::vector<std::string> warnings;
  for (const auto& [key, metric] : baseline.metrics) {
    if (!is_compute(key) || metric.ns < kMainShare * whole_ns || metric.error < kLooseError) continue;
    warnings.push_back(
        fmt::format("{} runs too seldom, or too unevenly, for a 20% slowdown to be sure to fail: record more "
                    "steps, or pool runs",
                    short_name(key.name)));
  }
  return warnings;
}

Verdict judge(Profile baseline, Profile current, const GateOptions& options) {
  require_comparable(baseline, current);
  for (Profile* profile : {&baseline, &current}) {
    std::erase_if(profile->metrics, [&](const auto& entry) { return !options.wanted(entry.first.name); });
    add_gpu_total(*profile);
  }
  if (baseline.metrics.empty() && current.metrics.empty())
    throw Error("nothing is left to compare: check --only and --ignore");

  Verdict verdict;
  const std::string no_times = why_no_times(baseline, current, options);
  if (!no_times.empty()) verdict.notes.push_back(no_times);
  // A name's count may rise if another's falls, as when a library picks another kernel.
  std::set<std::pair<Unit, std::string_view>> risen;
  for (const std::string_view counter : kCounters) {
    verdict.checks.push_back({std::string(counter)});
    for (const Unit unit : {Unit::Step, Unit::Cycle}) {
      if (counter_rose(baseline, current, unit, counter, options.thresholds.count)) {
        risen.emplace(unit, counter);
      }
    }
  }
  for (const std::string_view name : {kGpuTime, kHostTime})
    verdict.checks.push_back({std::string(name), {}, no_times});

  std::vector<Change> changes = find_changes(baseline, current, options.thresholds);
  // The largest rise of a count is the likeliest cause of the others.
  std::ranges::stable_sort(changes, std::greater{}, [](const Change& change) {
    return change.is_of_time() ? 0 : std::max(change.after.counts.mean - change.before.counts.mean, 0.0);
  });
  for (const Change& change : changes) {
    const std::string_view time_check = is_gpu_time(baseline, change.key.measure) ? kGpuTime : kHostTime;
    const std::string_view check = change.is_of_time() ? time_check : counter_of(change.key);
    if (check.empty() || (change.is_of_time() && !no_times.empty())) continue;
    const double threshold =
        time_check == kGpuTime ? options.thresholds.gpu_time : options.thresholds.host_time;
    const bool fails = change.is_worse() && (change.is_of_time() ? !is_only_more_of_it(change, threshold)
                                                                 : risen.contains({change.key.unit, check}));
    (fails ? std::ranges::find(verdict.checks, check, &Verdict::Check::name)->failures : verdict.notes)
        .push_back(change.message);
  }
  return verdict;
}

}  // namespace kerntap::analysis
