#include "analysis/render/json_model.hpp"
#include "analysis/render/renderings.hpp"
#include "support/json_text.hpp"

namespace kerntap::analysis {
namespace {

constexpr int kReportSchema = 1;
constexpr std::size_t kMostMissingRanks = 1 << 20;  // a damaged file can claim any world size

JsonObject with_times(JsonObject object, const Stats& stats) {
  object.add("count", stats.count)
      .time("total_us", stats.total_ns)
      .time("mean_us", stats.mean_ns())
      .time("min_us", stats.timed == 0 ? 0 : stats.min_ns)
      .time("max_us", stats.max_ns);
  return object;
}

JsonObject row(Kind kind, const std::string& name, const Stats& stats) {
  JsonObject object = with_times(JsonObject().add("name", name), stats);
  if (kind == Kind::Kernel) object.add("short_name", short_name(name));
  if (kind == Kind::Copy) object.add("bytes", stats.bytes);
  if (kind == Kind::Operator || kind == Kind::Range)
    object.time("self_us", stats.self_ns).time("gpu_us", stats.gpu_ns);
  return object;
}

JsonObject with_usage(JsonObject object, const Usage& usage) {
  return object.time("span_us", usage.span_ns)
      .time("busy_us", usage.busy_ns)
      .time("compute_us", usage.compute_ns)
      .time("idle_us", usage.idle_ns())
      .add("overlap_pct", usage.overlap_percent())
      .time("communication_us", usage.communication_ns)
      .time("copy_us", usage.copy_ns)
      .time("exposed_communication_us", usage.exposed_communication_ns)
      .time("exposed_copy_us", usage.exposed_copy_ns())
      .add("launch_delay", with_times({}, usage.launch_delay))
      .list("streams", usage.streams, [](const StreamUsage& stream) {
        return JsonObject()
            .add("device", stream.device)
            .add("stream", stream.stream)
            .time("busy_us", stream.busy_ns)
            .time("host_wait_us", stream.host_wait_ns)
            .time("kernel_wait_us", stream.kernel_wait_ns)
            .time("other_wait_us", stream.other_wait_ns);
      });
}

JsonObject gpu_json(const TraceSummary& trace) {
  return with_usage({}, trace.usage).list("devices", trace.devices, [](const DeviceUsage& device) {
    return with_usage(JsonObject().add("device", device.device).add("rank", device.rank), device.usage);
  });
}

JsonObject with_step_usage(JsonObject object, const StepUsage& step) {
  return object.time("duration_us", step.duration_ns)
      .time("gpu_us", step.gpu_ns)
      .add("kernels", step.kernels)
      .add("syncs", step.syncs);
}

std::string step_times_json(const std::vector<StepUsage>& steps) {
  const auto times = step_times(steps);
  if (!times) return "null";
  return JsonObject()
      .add("count", times->count)
      .time("mean_us", times->mean_ns)
      .time("median_us", times->median_ns)
      .time("p95_us", times->p95_ns)
      .text();
}

JsonObject trace_json(const TraceSummary& trace, bool with_steps) {
  JsonObject memory;
  for (const auto& [device, bytes] : trace.peak_memory) memory.add(device, bytes);
  JsonObject skipped;
  for (const auto& [kind, count] : trace.skipped) skipped.add(kind, count);
  return JsonObject()
      .add("path", trace.path)
      .add("rank", trace.info.rank)
      .add("cycle", trace.info.cycle)
      .add("complete", trace.info.complete)
      .add("dropped", trace.info.dropped)
      .text_or_null("run", trace.info.run)
      .text_or_null("host", trace.info.host)
      .time("wall_us", trace.wall_ns)
      .add("gpu", gpu_json(trace))
      .add("peak_memory_bytes", memory)
      .add("skipped", skipped)
      .add("start_up", with_step_usage({}, trace.steps.start_up))
      .add("outside_steps", with_step_usage({}, trace.steps.rest))
      .raw("step_time", step_times_json(trace.steps.each))
      .list("steps", std::span(trace.steps.each).first(with_steps ? trace.steps.each.size() : 0),
            [&](const StepUsage& step) {
              JsonObject object = with_step_usage(JsonObject().add("step", step.number), step);
              if (trace.processes.size() > 1) object.add("rank", step.rank);
              if (step.arithmetic)
                object.raw("flops", whole_number(step.arithmetic->flops))
                    .add("flop_utilisation_pct", step.arithmetic->utilisation_percent);
              return object;
            });
}

JsonObject ranks_json(const Summary& summary, RowLimit& limit) {
  std::vector<int> missing;
  for (const auto& [first, last] : summary.missing_ranks()) {
    for (int rank = first; rank <= last && missing.size() < kMostMissingRanks; ++rank)
      missing.push_back(rank);
  }
  return JsonObject()
      .add("world_size", summary.world_size())
      .list("missing", limit.first("missing", missing), [](int rank) { return std::to_string(rank); })
      .add("collectives", summary.collectives.matched())
      .list("delays", limit.first("delays", summary.collectives.delays()), [](const Delay& delay) {
        return JsonObject()
            .add("rank", delay.rank)
            .add("times_last", delay.times_last)
            .time("wait_us", delay.wait_ns)
            .add("collective", delay.collective)
            .text_or_null("source", delay.source);
      });
}

JsonObject finding_json(const Finding& finding) {
  return JsonObject()
      .add("kind", finding.kind())
      .add("message", finding.message())
      .text_or_null("source", finding.source)
      .text_or_null("function", finding.function)
      .text_or_null("module", finding.module)
      .time("cost_us", finding.cost_ns)
      .raw("saving_us", finding.saving_ns ? microseconds(*finding.saving_ns) : "null")
      .add("rank", finding.rank)
      .add("count", finding.count)
      .add("remedy", finding.remedy());
}

JsonObject path_json(const Path& path, RowLimit& limit) {
  return JsonObject()
      .time("total_us", path.total_ns)
      .add("steps", path.steps)
      .list("parts", limit.first("parts", path.ranked_parts()), [&](const auto& entry) {
        const auto& [part, ns] = entry;
        return JsonObject()
            .add("cause", cause_key(part.cause))
            .add("name", part.name)
            .text_or_null("source", part.source)
            .text_or_null("function", part.function)
            .text_or_null("module", path.module_of(part))
            .time("us", ns);
      });
}

std::int64_t gpu_outside_modules_ns(const Summary& summary) {
  std::int64_t ns = 0;
  for (const Kind kind : {Kind::Kernel, Kind::Copy}) {
    for (const auto& [name, stats] : summary.totals[kind]) ns += stats.total_ns;
  }
  for (const auto& [name, layer] : summary.layers.by_name)
    ns -= layer.parent.empty() ? layer.stats.gpu_ns() : 0;
  return ns;
}

void add_totals(JsonObject& report, const Summary& summary, RowLimit& limit) {
  const Totals& totals = summary.totals;
  const ArithmeticKeys arithmetic(summary.roofline);
  constexpr std::array<std::string_view, kKindCount> kKeys = {"kernels", "copies", "calls", "ops", "ranges"};
  for (std::size_t kind = 0; kind < kKindCount; ++kind) {
    auto entries = ranked(totals.tables[kind], &Stats::total_ns);
    if (limit.is_set())
      std::erase_if(entries, [](const auto* entry) { return step_number(entry->first).has_value(); });
    report.list(kKeys[kind], limit.first(kKeys[kind], entries), [&](const auto* entry) {
      const JsonObject object = row(static_cast<Kind>(kind), entry->first, entry->second);
      return static_cast<Kind>(kind) == Kind::Operator ? arithmetic.of_operator(object, entry->first)
                                                       : object;
    });
  }
  report.list("ops_by_shape", limit.first("ops_by_shape", ranked(totals.by_shape, &Stats::total_ns)),
              [&](const auto* entry) {
                const auto& [name, shapes] = entry->first;
                return arithmetic.of_shape(row(Kind::Operator, name, entry->second).add("shapes", shapes),
                                           name, shapes);
              });
  const std::vector<std::pair<std::string, std::pair<std::string, std::string>>> compiled(
      totals.compiled.begin(), totals.compiled.end());
  report.list("compiled", limit.first("compiled", compiled), [&](const auto& entry) {
    return row(Kind::Operator, entry.first, totals.of_region(entry.first))
        .text_or_null("function", entry.second.first)
        .text_or_null("source", entry.second.second);
  });
  report.add("outside", JsonObject()
                            .time("ops_gpu_us", totals.gpu_outside_operators_ns)
                            .time("ranges_gpu_us", totals.gpu_outside_ranges_ns)
                            .time("modules_gpu_us", gpu_outside_modules_ns(summary)));
  auto lines = totals.ranked_lines();
  const std::pair<const std::string, LineStats> rest(kNoLine, totals.without_line);
  if (!lines.empty() && totals.weight(rest.second).count != 0) lines.push_back(&rest);
  report.list("lines", limit.first("lines", lines), [&](const auto* entry) {
    const auto& [source, line] = *entry;
    return arithmetic
        .of_line(with_times(JsonObject().add("source", source), totals.weight(line)),
                 entry == &rest ? "" : source)
        .text_or_null("function", line.function)
        .time("gpu_us", line.gpu.total_ns)
        .add("host_count", line.host.count)
        .time("host_us", line.host.total_ns);
  });
}

}  // namespace

std::string json_report(const Summary& summary, const std::vector<std::string>& warnings,
                        std::optional<std::size_t> most_rows) {
  RowLimit limit(most_rows);
  JsonObject report = JsonObject::document();
  report.add("schema", kReportSchema)
      .list("warnings", limit.first("warnings", warnings), json_string)
      .list("gpus", summary.gpu_models(), json_string)
      .list("traces", limit.first("traces", summary.traces),
            [&](const TraceSummary& trace) { return trace_json(trace, !most_rows); })
      .raw("step_time", step_times_json(summary.all_steps()))
      .add("ranks", ranks_json(summary, limit))
      .list("findings", limit.first("findings", summary.all_findings()), finding_json)
      .add("path", path_json(summary.path(), limit));
  if (const auto prediction = summary.prediction())
    report.add("what_if",
               JsonObject().time("before_us", prediction->before_ns).time("after_us", prediction->after_ns));
  add_totals(report, summary, limit);
  add_model(report, summary, limit);
  if (most_rows) report.add("rows_left_out", limit.left_out());
  return report.text();
}

}  // namespace kerntap::analysis
