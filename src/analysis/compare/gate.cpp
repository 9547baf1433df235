#include "analysis/compare/gate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/compare/memory_changes.hpp"
#include "support/error.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kMostRanges = 100;  // and as many modules
// No clock or neighbour is expected to make a whole GPU three times slower. A busy host can be any slower.
constexpr double kOverallGpuThreshold = 2;

constexpr std::string_view kGpuTime = "GPU time";
constexpr std::string_view kHostTime = "host time";
constexpr std::string_view kMemory = "memory";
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
    if (key.unit != unit || !is_gpu_time(profile, key.measure) || metric.counts.high_median == 0 ||
        key.measure == Measure::Module)
      continue;
    total.ns += metric.ns;
    total.longest_ns += metric.longest_ns;
    total.error = std::hypot(total.error, metric.error * metric.ns);
    total.spread += metric.spread * metric.ns;
    total.launch_variance += metric.launch_variance * metric.ns * metric.ns;
  }
  if (total.ns == 0) return;
  total.error /= total.ns;
  total.spread /= total.ns;
  total.launch_variance /= total.ns * total.ns;
  profile.metrics[{unit, Measure::Site, std::string(kAllGpuWork)}] = total;
}

void require_comparable(const Profile& baseline, const Profile& current) {
  if (!baseline.gpus.empty() && current.gpus.empty()) {
    throw Error(
        "the baseline has GPU work and this run has none; `kerntap doctor` says what can be recorded here");
  }
  if (!baseline.memory.empty() && current.memory.empty())
    throw Error(
        "the baseline has memory and this run has none: record with --memory, or add --ignore '^memory of'");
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

Verdict::Check& check_named(Verdict& verdict, std::string_view name) {
  return *std::ranges::find(verdict.checks, name, &Verdict::Check::name);
}

std::string_view time_check(Side side) { return side == Side::Gpu ? kGpuTime : kHostTime; }

// A slowdown of everything fails, or else is shown with what the user can do: it never passes in silence.
void judge_machine(Side side, const TimeJudge& times, const GateOptions& options, Verdict& verdict,
                   std::vector<Failure>& failures) {
  Verdict::Check& check = check_named(verdict, time_check(side));
  const double change = times.overall_change(side);
  const double limit =
      options.overall_threshold.value_or(side == Side::Gpu ? kOverallGpuThreshold : INFINITY);
  const std::string overall = times.describe_overall(side);
  if (change > std::max(limit, times.threshold(side))) {
    const std::string message =
        fmt::format("{} is {:.0f}% longer all over, which is beyond the {:.0f}% of --overall-threshold",
                    check.name, 100 * change, 100 * limit);
    check.failures.push_back(message);
    failures.push_back(
        {{{.measure = Measure::Site, .name = check.name}, Direction::Slower, {}, {}, {}, message},
         check.name});
  } else if (change > times.threshold(side)) {
    verdict.doubts.push_back(
        overall +
        ". An edit that slows everything alike looks the same: to tell, write the baseline "
        "from the old code on this machine now, and check with --overall-threshold");
    verdict.slower_all_over = true;
  } else if (!overall.empty()) {
    verdict.notes.insert(verdict.notes.begin(), overall);
  }
  if (const std::string noise = times.describe_noise(side); !noise.empty()) {
    verdict.doubts.push_back(
        noise +
        ". The counts are judged in full. Record more steps, pool runs with --runs, or use "
        "a quieter machine");
    if (check.failures.empty()) check.skipped = noise;
    verdict.too_noisy = true;
  }
}

void judge_memory(const Profile& baseline, const Profile& current, double threshold, Verdict& verdict,
                  std::vector<Failure>& failures) {
  if (current.memory.empty()) return;
  Verdict::Check& check = verdict.checks.emplace_back(Verdict::Check{std::string(kMemory)});
  if (baseline.memory.empty()) {
    check.skipped = "memory is not judged: the baseline has none, so write it again with --update";
    verdict.notes.push_back(check.skipped);
  }
  for (Change& change : find_memory_changes(baseline, current, threshold)) {
    // A leak that the baseline knows lifts the peak of a longer run.
    const auto known = baseline.memory.find(change.key.name);
    const bool is_excused = change.key.measure == Measure::Peak && known != baseline.memory.end() &&
                            !known->second.leaks.empty() && current.steps > baseline.steps;
    const bool fails = change.is_worse() && !is_excused;
    (fails ? check.failures : verdict.notes).push_back(change.message);
    if (fails) failures.push_back({std::move(change), check.name});
  }
}

// A module's time holds that of its kernels and operators, so it cannot be judged once some of those are
// left out.
void keep_wanted(Profile& profile, const GateOptions& options) {
  bool has_work = false;
  bool lacks_work = false;
  std::erase_if(profile.metrics, [&](const auto& entry) {
    const Measure measure = entry.first.measure;
    const bool is_wanted = options.wanted(entry.first.name);
    if (measure == Measure::Kernel || measure == Measure::Copy || measure == Measure::Operator)
      (is_wanted ? has_work : lacks_work) = true;
    return !is_wanted;
  });
  if (has_work && lacks_work)
    std::erase_if(profile.metrics, [](const auto& entry) { return entry.first.measure == Measure::Module; });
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
  std::map<Measure, std::size_t> totals;
  for (const auto* entry : ranked(profile.metrics, &Metric::ns)) {
    auto [key, metric] = *entry;
    const bool is_setup = profile.has_steps() && key.unit == Unit::Cycle;
    if (key.measure == Measure::Range || key.measure == Measure::Module) {
      if (is_setup || metric.counts.high_median == 0 || ++totals[key.measure] > kMostRanges) continue;
    } else if (counter_of(key).empty() ||
               (key.measure == Measure::Operator &&
                (is_setup || !profile.gpus.empty() || is_backward_wrapper(key.name)))) {
      continue;
    }
    // A call's time is mostly waiting, which the kernels' own times explain better. A launch's is kept, and
    // not judged: it shows how fast the host was.
    // An operator that most steps lack, such as a weight's initialisation, has too few samples to time.
    const bool is_rare = key.measure == Measure::Operator && metric.counts.high_median == 0;
    if (is_setup || is_rare || (key.measure == Measure::Call && !is_host_work(key))) metric.ns = 0;
    kept.emplace(key, std::move(metric));
  }
  profile.metrics = std::move(kept);
  return profile;
}

std::vector<std::string> loose_times(const Profile& baseline) {
  constexpr double kMainShare = 0.1;
  constexpr double kLooseError = 0.024;
  constexpr double kBusyHost = 0.5;
  double whole_ns = 0;
  for (const auto& [key, metric] : baseline.metrics) whole_ns += is_compute(key) ? metric.ns : 0;
  std::vector<std::string> warnings;
  if (baseline.stalls > kBusyHost) {
    warnings.emplace_back(
        "the host was busy, so its times may be too long to show a slowdown: write the baseline on a quiet "
        "machine");
  }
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
  for (Profile* profile : {&baseline, &current})
    std::erase_if(profile->memory,
                  [&](const auto& entry) { return !options.wanted("memory of " + entry.first); });
  require_comparable(baseline, current);
  Conditions conditions(baseline, current);  // what is left out below still shows what the machine did
  for (Profile* profile : {&baseline, &current}) {
    keep_wanted(*profile, options);
    add_gpu_total(*profile);
  }
  if (baseline.metrics.empty() && current.metrics.empty() && current.memory.empty())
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

  const TimeJudge times(baseline, current, options.thresholds, std::move(conditions), true);
  std::vector<Change> changes = find_changes(baseline, current, options.thresholds.count, times);
  // The largest rise of a count is the likeliest cause of the others.
  std::ranges::stable_sort(changes, std::greater{}, [](const Change& change) {
    return change.is_of_time() ? 0 : std::max(change.after.counts.mean - change.before.counts.mean, 0.0);
  });
  std::vector<Failure> failures;
  for (Change& change : changes) {
    const Side side = times.side_of(change.key);
    const std::string_view check = change.is_of_time() ? time_check(side) : counter_of(change.key);
    if (check.empty()) continue;
    if (change.is_of_time() && (!no_times.empty() || change.key.measure == Measure::Call)) continue;
    const bool fails =
        change.is_worse() &&
        (change.is_of_time() ? !times.is_only_more_of_it(change.key, change.before, change.after)
                             : risen.contains({change.key.unit, check}));
    (fails ? check_named(verdict, check).failures : verdict.notes).push_back(change.message);
    if (fails) failures.push_back({std::move(change), std::string(check)});
  }
  judge_memory(baseline, current, options.thresholds.memory, verdict, failures);
  for (const Side side : {Side::Gpu, Side::Host}) {
    if (no_times.empty()) judge_machine(side, times, options, verdict, failures);
  }
  verdict.regressions = group_by_line(std::move(failures));
  return verdict;
}

}  // namespace kerntap::analysis
