#include "analysis/summary/summary.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/summary/model_findings.hpp"
#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

// How finely a path is kept over time.
constexpr std::int64_t kStretchesOfRank = 64;
constexpr std::int64_t kStretchesToShow = 256;
constexpr std::int64_t kStretchesOfWorker = 16384;

// Adds the timeline's current process to the trace, and gives all that is not kept by trace.
Summary summarize_process(Timeline& timeline, const Request& request, std::int64_t cycle,
                          TraceSummary& trace) {
  TotalsVisitor totals(timeline);
  UsageVisitor usage(timeline);
  StepsVisitor steps(timeline);
  FindingsVisitor findings(timeline);
  WaitsVisitor waits(timeline, [&](const Wait& wait) { findings.add_wait(wait); });
  CollectivesVisitor collectives(timeline);
  FlameVisitor flame(timeline);
  SamplesVisitor samples(timeline);
  StandstillVisitor standstill(timeline);
  LayersVisitor layers(timeline);
  RooflineVisitor roofline(timeline, request.peaks);
  MemoryVisitor memory(timeline);
  Labels labels(timeline);
  Slicer slicer(timeline, labels, !request.what_if.empty());
  std::vector<Visitor*> visitors = {&totals, &usage, &steps, &findings, &waits, &collectives};
  if (!timeline.modules().empty()) visitors.push_back(&layers);
  if (!timeline.costs().empty()) visitors.push_back(&roofline);
  if (timeline.has_memory()) visitors.push_back(&memory);
  if (request.flame) visitors.push_back(&flame);
  if (request.samples) visitors.push_back(&samples);
  if (request.path) visitors.push_back(&slicer);
  std::optional<ExcerptVisitor> excerpt;
  if (request.excerpts) visitors.push_back(&excerpt.emplace(timeline, labels));
  if (may_have_hung(timeline.info())) visitors.push_back(&standstill);
  timeline.walk(visitors, request.path ? &slicer : nullptr);

  const std::vector<DeviceUsage> devices = usage.finish();
  trace.devices.insert(trace.devices.end(), devices.begin(), devices.end());
  trace.steps.merge(steps.finish(waits.finish()));
  trace.processes.push_back(
      {timeline.rank(), timeline.wall_ns(), timeline.host_extent(), timeline.gpu_extent()});
  Summary summary;
  summary.totals = totals.finish();
  summary.findings = findings.finish(sum_of(devices));
  summary.flame = flame.finish();
  summary.samples = samples.finish(cycle);
  summary.standstills = standstill.finish();
  summary.layers = layers.finish();
  summary.roofline = roofline.finish();
  summary.pools = memory.finish(trace.path);
  const std::span own_steps = std::span(trace.steps.each).last(timeline.steps().size());
  for (std::size_t step = 0; step < own_steps.size() && !summary.roofline.empty(); ++step)
    own_steps[step].arithmetic = roofline.step(step);
  add_odd_layers(timeline, layers.odd_layers(), summary.findings);
  add_shortfalls(timeline, roofline.shortfalls(), summary.findings);
  if (!request.path) {
    summary.collectives = collectives.finish(nullptr);
    return summary;
  }

  Dependencies graph = find_dependencies(timeline, slicer, labels);
  const std::int64_t stretches = is_worker(timeline.info()) ? kStretchesOfWorker
                                 : request.on_courses       ? kStretchesToShow
                                 : collectives.empty()      ? 0
                                                            : kStretchesOfRank;
  const ProcessPath path = follow_path(timeline, graph, labels, stretches, [&](const Piece& piece) {
    if (excerpt) excerpt->add_piece(piece);
  });
  for (LabelId id = 0; id < path.by_label.size() && !is_worker(timeline.info()); ++id)
    summary.layers.add_path_time(timeline.modules(), labels[id].module, path.by_label[id].ns);
  if (request.on_courses)
    request.on_courses(graph.stages.empty() || timeline.row_count() == 0
                           ? trace.info.pid
                           : timeline.thread_of(graph.stages.front().thread).first,
                       path.courses);
  summary.explanation =
      explain({timeline, labels, graph, path, !collectives.empty()}, request.what_if, summary.findings);
  summary.collectives = collectives.finish(&path);
  if (excerpt) summary.excerpts = excerpt->finish(trace.path);
  return summary;
}

}  // namespace

Summary summarize(const std::string& path, std::size_t index, const Request& request,
                  const std::function<void(trace::Sink&)>& read) {
  Timeline timeline(request.interpretation, request.shapes);
  read(timeline);
  return summarize(path, index, request, timeline);
}

Summary summarize(const std::string& path, std::size_t index, const Request& request, Timeline& timeline) {
  TraceSummary trace{.path = path,
                     .info = timeline.info(),
                     .skipped = timeline.unknown_spans(),
                     .has_folded_names = timeline.has_folded_names()};
  trace.info.properties = {};
  trace.info.distributed = {};
  if (!trace.info.own) trace.info.pid = timeline.first_pid();
  const std::int64_t cycle =
      trace.info.own ? trace.info.cycle.value_or(0) : -1 - static_cast<std::int64_t>(index);
  Summary summary;
  Extent wall;
  while (timeline.next_process()) {
    summary.merge(summarize_process(timeline, request, cycle, trace));
    if (timeline.wall_ns() != 0) wall.merge({timeline.window().first, timeline.window().second});
  }
  trace.wall_ns = wall.empty() ? 0 : wall.last_ns - wall.first_ns;
  if (trace.processes.size() > 1) trace.info.rank.reset();
  std::ranges::stable_sort(trace.devices, {}, &DeviceUsage::device);
  trace.usage = sum_of(trace.devices);
  for (const auto& [key, pool] : summary.pools.by_key)
    trace.peak_memory[summary.pools.name(key)] = pool.peak.allocated;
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
  explanation.merge(std::move(other.explanation));
  standstills.merge(other.standstills);
  layers.merge(other.layers);
  roofline.merge(other.roofline);
  pools.merge(std::move(other.pools));
  excerpts.merge(std::move(other.excerpts));
  unreadable_files.merge(other.unreadable_files);
}

std::vector<StepUsage> Summary::all_steps() const {
  std::vector<StepUsage> steps;
  for (const TraceSummary& trace : traces)
    steps.insert(steps.end(), trace.steps.each.begin(), trace.steps.each.end());
  return steps;
}

Path Summary::path() const {
  Path path = explanation.path_through_workers();
  collectives.pass_waits_on(path, explanation.leaves_out_first_steps);
  return path;
}

std::optional<std::int64_t> Summary::transfer_ns() const {
  if (collectives.matched() == 0) return {};
  std::int64_t transfer = 0;
  for (const auto& [cause, ns] : path().by_cause()) transfer += cause == Cause::Communication ? ns : 0;
  return transfer;
}

std::vector<Finding> Summary::all_findings() const {
  std::int64_t total_wall_ns = 0;
  for (const TraceSummary& trace : traces) {
    for (const TraceSummary::Process& process : trace.processes)
      total_wall_ns += process.rank ? process.wall_ns : 0;
  }
  std::vector<Finding> all;
  if (auto straggler = find_straggler(collectives.delays(), total_wall_ns))
    all.push_back(std::move(*straggler));
  merge_findings(all, findings);
  explanation.complete(all, transfer_ns());
  std::ranges::stable_sort(all, std::greater{},
                           [](const Finding& finding) { return finding.saving_ns.value_or(0); });
  add_memory_findings(pools, all);
  if (auto hang = find_hang(standstills, world_size())) all.insert(all.begin(), std::move(*hang));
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
    for (const TraceSummary::Process& process : trace.processes) {
      if (process.rank) ranks.insert(*process.rank);
    }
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
  std::vector<std::string> defects(unreadable_files.begin(), unreadable_files.end());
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

  std::map<std::string, std::uint64_t> skipped;
  for (const TraceSummary& trace : traces) {
    for (const auto& [kind, count] : trace.skipped) skipped[kind] += count;
  }
  for (const auto& [kind, count] : skipped)
    warnings.push_back(
        fmt::format("skipped {} of a kind that no figure holds: {}", counted(count, "event"), kind));

  if (has_folded_names()) warnings.emplace_back(kFoldedNamesWarning);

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
  const auto unsampled = std::ranges::find_if(traces, [](const TraceSummary& trace) {
    return trace.info.sample_ns == 0 && !trace.info.not_sampled.empty() &&
           !trace.info.not_sampled.starts_with("--sample");
  });
  if (unsampled != traces.end()) {
    warnings.push_back(
        fmt::format("gaps are named only by the lines around them: they were not sampled, because {}",
                    unsampled->info.not_sampled));
  }
  if (explanation.contradictions != 0) {
    warnings.push_back("the critical path is partial: the times of GPU work contradict those of its launch " +
                       counted(explanation.contradictions, "time"));
  }
  const auto reason =
      std::ranges::find_if(traces, [](const TraceSummary& trace) { return !trace.info.gpu.empty(); });
  // A program that made no CUDA call has lost nothing.
  if (!totals.has_gpu_work() && !totals[Kind::Call].empty() && reason != traces.end() &&
      reason->info.gpu != "traced") {
    warnings.push_back("no GPU work was recorded: " + reason->info.gpu);
  }
  return warnings;
}

}  // namespace kerntap::analysis
