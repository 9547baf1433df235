// All that report, diff and check know of one or more traces. Summaries merge, so files are read apart.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/summary/collectives.hpp"
#include "analysis/summary/findings.hpp"
#include "analysis/summary/flame.hpp"
#include "analysis/summary/measurements.hpp"
#include "analysis/summary/steps.hpp"
#include "analysis/summary/totals.hpp"
#include "analysis/summary/usage.hpp"

namespace kerntap::analysis {

// The parts that cost more are made only on request.
struct Request {
  bool shapes = false;
  bool flame = false;
  bool samples = false;
  Interpretation interpretation{};
};

struct TraceSummary {
  std::string path;
  trace::TraceInfo info;  // without its large properties
  std::int64_t wall_ns = 0;
  Usage usage{};  // summed over the devices
  std::vector<DeviceUsage> devices{};
  Steps steps{};
  std::map<std::string, std::int64_t> peak_memory{};
  std::map<std::string, std::uint64_t> skipped{};  // entries that no figure holds, by kind

  struct Process {
    std::optional<int> rank;
    std::int64_t wall_ns = 0;
    Extent host;
    Extent gpu;
  };
  std::vector<Process> processes{};  // several, in a merged file
};

struct Summary {
  std::vector<TraceSummary> traces;
  Totals totals;
  std::vector<Finding> findings;
  Collectives collectives;
  Flame flame;
  Samples samples;
  std::set<std::string> unreadable_files;  // what is wrong with each

  void merge(Summary&& other);

  // The traces' findings and the straggler, costliest first.
  [[nodiscard]] std::vector<Finding> all_findings() const;
  [[nodiscard]] std::set<std::string> gpu_models() const;  // of the devices that did work
  [[nodiscard]] bool has_steps() const { return samples.steps != 0; }
  [[nodiscard]] std::vector<StepUsage> all_steps() const;
  [[nodiscard]] std::set<int> ranks() const;
  [[nodiscard]] int world_size() const;
  // As ranges of ranks, both ends included.
  [[nodiscard]] std::vector<std::pair<int, int>> missing_ranks() const;
  // Lost events, cut traces and failed programs: why counts cannot be trusted.
  [[nodiscard]] std::vector<std::string> defects() const;
  // The defects, and all else that a reader should know.
  [[nodiscard]] std::vector<std::string> warnings() const;
};

// `read` streams the trace into the sink it is given. Other profilers' files have no cycle number, so each
// counts as a cycle of its own: `index` tells them apart.
Summary summarize(const std::string& path, std::size_t index, const Request& request,
                  const std::function<void(trace::Sink&)>& read);

}  // namespace kerntap::analysis
