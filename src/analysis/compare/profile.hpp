// What one step, or one cycle, of a program usually does. Diff and check compare two of these.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "analysis/summary/summary.hpp"

namespace kerntap::analysis {

inline constexpr std::string_view kAllGpuWork = "all GPU work";  // the name of a Site that the gate adds

// Of a count over all units, with zero for those in which it does not occur.
struct Counts {
  double mean = 0;
  double low_median = 0;
  double high_median = 0;
  double most = 0;

  Counts& operator+=(const Counts& other);
};

struct PlaceShare {
  double count = 0;  // the mean per unit
  double ns = 0;
};

struct Metric {
  Counts counts;
  double ns = 0;      // the mean of the units in which it occurs, without outliers
  double error = 0;   // of that mean, as a fraction of it
  double spread = 0;  // to expect between runs, likewise
  // The longest launch in a unit. Only for GPU work with too few units, over all runs, to show an outlier.
  double longest_ns = 0;
  double launch_variance = 0;  // of `ns`, if each call had a relative variance of one; not in a baseline
  std::map<Place, PlaceShare> places;
};

// One allocator's memory on one device, in bytes.
struct PoolProfile {
  double peak = 0;
  std::map<Place, double> holders;  // the largest, at the peak
  std::map<Place, double> leaks;    // for each step
};

struct Profile {
  std::size_t runs = 0;
  std::size_t ranks = 0;   // that have a trace in every run
  std::int64_t steps = 0;  // of each run; -1 if they differ
  std::int64_t cycles = 0;
  std::set<std::string> gpus;
  std::map<MetricKey, Metric> metrics;
  std::optional<std::string> step_name{};  // in a baseline: what --step was
  std::size_t skipped_steps = 0;           // and --skip-steps
  // What the host's short operations lose in a disturbed step, as a fraction of their usual time.
  double stalls = 0;
  std::map<std::string, PoolProfile> memory{};

  [[nodiscard]] bool has_steps() const { return steps != 0; }
};

// Runs that name their modules in different ways, or not at all, cannot be compared by module.
void keep_comparable_modules(Profile& before, Profile& after);

// Whether a metric's time is the GPU's.
bool is_gpu_time(const Profile& profile, Measure measure);

// A kernel other than a collective's.
bool is_compute(const MetricKey& key);

// An operator or a launch call: the host's own work, not a wait.
bool is_host_work(const MetricKey& key);

// Pools runs that were summarised with their samples: the largest counts, the usual times.
Profile make_profile(std::span<const Summary> runs);

}  // namespace kerntap::analysis
