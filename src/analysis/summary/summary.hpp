// All that report, diff and check know of one or more traces. Summaries merge, so files are read apart.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/model/layers.hpp"
#include "analysis/model/memory_pools.hpp"
#include "analysis/model/roofline.hpp"
#include "analysis/summary/collectives.hpp"
#include "analysis/summary/excerpt.hpp"
#include "analysis/summary/explanation.hpp"
#include "analysis/summary/findings.hpp"
#include "analysis/summary/flame.hpp"
#include "analysis/summary/hangs.hpp"
#include "analysis/summary/measurements.hpp"
#include "analysis/summary/steps.hpp"
#include "analysis/summary/totals.hpp"
#include "analysis/summary/usage.hpp"

namespace kerntap::analysis {

inline constexpr std::string_view kFoldedNamesWarning =
    "ranges have very many names, so those that differ only by a number or an id are added up under a name "
    "with "
    "#, and any rest as (other ranges); `report --json` keeps them apart";

// The parts that cost more are made only on request.
struct Request {
  bool shapes = false;
  bool flame = false;
  bool samples = false;
  bool path = false;      // and with it the findings' savings
  bool excerpts = false;  // needs the path
  std::vector<WhatIf> what_if{};
  // Gets each process's path over time, with its pid.
  std::function<void(std::int64_t, const std::vector<std::shared_ptr<const Course>>&)> on_courses{};
  Interpretation interpretation{};
  Peaks peaks{};  // in place of the device's own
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

  bool has_folded_names = false;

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
  Explanation explanation;
  Standstills standstills;
  Layers layers;
  Roofline roofline;
  Pools pools;
  Excerpts excerpts;
  std::set<std::string> unreadable_files;  // what is wrong with each

  void merge(Summary&& other);

  // Over all traces. A wait for another rank or for a worker is given to what that one was doing.
  [[nodiscard]] Path path() const;
  // The communication on that path. None unless the traces show ranks that wait for each other.
  [[nodiscard]] std::optional<std::int64_t> transfer_ns() const;
  // None unless --what-if was given.
  [[nodiscard]] std::optional<Prediction> prediction() const { return explanation.prediction(transfer_ns()); }
  // The traces' findings and those of the whole job: a hang first, and then by their saving.
  [[nodiscard]] std::vector<Finding> all_findings() const;
  [[nodiscard]] std::set<std::string> gpu_models() const;  // of the devices that did work
  [[nodiscard]] bool has_steps() const { return samples.steps != 0; }
  [[nodiscard]] bool has_folded_names() const {
    return std::ranges::any_of(traces, &TraceSummary::has_folded_names);
  }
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

// After the timeline's `end`.
Summary summarize(const std::string& path, std::size_t index, const Request& request, Timeline& timeline);

// `read` streams the trace into the sink it is given. Other profilers' files have no cycle number, so each
// counts as a cycle of its own: `index` tells them apart.
Summary summarize(const std::string& path, std::size_t index, const Request& request,
                  const std::function<void(trace::Sink&)>& read);

}  // namespace kerntap::analysis
