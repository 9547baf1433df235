#include "analysis/summary/summary.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "support/text.hpp"

namespace kerntap::analysis {

Summary summarize(const std::string& path, std::size_t index, const Request& request,
                  const std::function<void(trace::Sink&)>& read) {
  Timeline timeline(request.step_name, request.shapes);
  read(timeline);

  TotalsVisitor totals(timeline);
  UsageVisitor usage(timeline);
  FindingsVisitor findings(timeline);
  CollectivesVisitor collectives(timeline);
  FlameVisitor flame(timeline);
  SamplesVisitor samples(timeline);
  std::vector<Visitor*> visitors = {&totals, &usage, &findings, &collectives};
  if (request.flame) visitors.push_back(&flame);
  if (request.samples) visitors.push_back(&samples);
  timeline.walk(visitors);

  TraceSummary trace{path, timeline.info(), timeline.wall_ns(), usage.finish(), timeline.peak_memory()};
  trace.info.properties = {};
  trace.info.distributed = {};
  if (!trace.info.own) trace.info.pid = timeline.first_pid();
  const std::int64_t cycle =
      trace.info.own ? trace.info.cycle.value_or(0) : -1 - static_cast<std::int64_t>(index);
  Summary summary{{},
                  totals.finish(),
                  findings.finish(trace.usage),
                  collectives.finish(),
                  flame.finish(),
                  samples.finish(cycle)};
  summary.traces.push_back(std::move(trace));
  return summary;
}

void Summary::merge(Summary&& other) {
  std::ranges::move(other.traces, std::back_inserter(traces));
  totals.merge(std::move(other.totals));
  merge_findings(findings, other.findings);
  collectives.merge(other.collectives);
  flame.merge(other.flame);
  samples.merge(other.samples);
}

std::vector<Finding> Summary::all_findings() const {
  std::int64_t total_wall_ns = 0;
  for (const TraceSummary& trace : traces) total_wall_ns += trace.info.rank ? trace.wall_ns : 0;
  std::vector<Finding> all;
  if (auto straggler = find_straggler(collectives.delays(), total_wall_ns))
    all.push_back(std::move(*straggler));
  merge_findings(all, findings);
  return all;
}

std::set<std::string> Summary::gpu_models() const {
  std::set<std::string> models;
  for (const TraceSummary& trace : traces) {
    const std::vector<std::string>& names = trace.info.device_names;
    for (const StreamUsage& stream : trace.usage.streams) {
      const bool listed = stream.device >= 0 && stream.device < std::ssize(names);
      const std::string name = names.empty() ? "" : valid_utf8(names[listed ? stream.device : 0]);
      models.insert(name.empty() ? "unknown GPU" : name);
    }
  }
  return models;
}

std::set<int> Summary::ranks() const {
  std::set<int> ranks;
  for (const TraceSummary& trace : traces) {
    if (trace.info.rank) ranks.insert(*trace.info.rank);
  }
  return ranks;
}

int Summary::world_size() const {
  int size = 0;
  for (const TraceSummary& trace : traces) size = std::max(size, trace.info.world_size.value_or(0));
  return size;
}

std::vector<std::pair<int, int>> Summary::missing_ranks() const {
  const int size = world_size();
  std::set<int> present = ranks();
  present.erase(present.upper_bound(size), present.end());
  present.insert(size);
  std::vector<std::pair<int, int>> missing;
  int previous = -1;
  for (const int rank : present) {
    if (rank - 1 > previous) missing.emplace_back(previous + 1, rank - 1);
    previous = rank;
  }
  return missing;
}

std::vector<std::string> Summary::defects() const {
  std::vector<std::string> defects;
  for (const TraceSummary& trace : traces) {
    const trace::TraceInfo& info = trace.info;
    const auto detail = [&](std::string_view key) {
      const auto found = std::ranges::find(info.details, key, &trace::Property::key);
      return found == info.details.end() ? "" : found->json;
    };
    if (info.dropped != 0) {
      defects.push_back(
          fmt::format("{} is incomplete: it lost {}", trace.path, counted(info.dropped, "event")));
    } else if (!info.complete) {
      const std::string why = detail("incomplete_because");
      defects.push_back(fmt::format("{} is incomplete: {}", trace.path, why.empty() ? info.end : why));
    }
    for (const char* failure : {"exit_status", "signal"}) {
      if (!detail(failure).empty())
        defects.push_back(
            fmt::format("{} is from a program that failed: {} {}", trace.path, failure, detail(failure)));
    }
  }
  return defects;
}

std::vector<std::string> Summary::warnings() const {
  std::vector<std::string> warnings = defects();
  std::vector<std::string> ranks;
  for (const auto& [first, last] : missing_ranks()) {
    ranks.push_back(first == last ? fmt::format("rank {}", first)
                                  : fmt::format("ranks {} to {}", first, last));
  }
  if (!ranks.empty())
    warnings.push_back(fmt::format("no trace for {} of {}", fmt::join(ranks, ", "), world_size()));

  std::uint64_t untimed = 0;
  for (const Totals::Table& table : totals.tables) {
    for (const auto& [name, stats] : table) untimed += stats.count - stats.timed;
  }
  if (untimed != 0)
    warnings.push_back(counted(untimed, "event") + " with impossible times: counted, but not timed");
  std::uint64_t skewed = 0;
  for (const TraceSummary& trace : traces) skewed += trace.usage.skewed_work;
  if (skewed != 0) {
    warnings.push_back("GPU work seems to start before its launch " + counted(skewed, "time") +
                       ": its duration counts, but its place and the idle time around it are uncertain");
  }
  const auto reason =
      std::ranges::find_if(traces, [](const TraceSummary& trace) { return !trace.info.gpu.empty(); });
  if (!totals.has_gpu_work() && reason != traces.end() && reason->info.gpu != "traced") {
    warnings.push_back("no GPU work was recorded: " + reason->info.gpu);
  }
  return warnings;
}

}  // namespace kerntap::analysis
