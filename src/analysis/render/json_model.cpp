#include "analysis/render/json_model.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kMostRooflineRows = 500;

JsonObject with_arithmetic(JsonObject row, const Roofline& roofline, const Arithmetic& work) {
  const Throughput& timed = roofline.timed(work);
  return row.raw("flops", work.calls == 0 ? "null" : whole_number(work.flops))
      .raw("bytes", work.calls == 0 ? "null" : whole_number(work.bytes))
      .add("flops_per_second", timed.flops_per_second())
      .add("bytes_per_second", timed.bytes_per_second());
}

Arithmetic found_in(const std::map<std::string, Arithmetic>& table, const std::string& key) {
  const auto found = table.find(key);
  return found == table.end() ? Arithmetic{} : found->second;
}

JsonObject with_layer(JsonObject row, const LayerStats& stats, bool on_gpu) {
  const bool has_formula = stats.costed_calls != 0;
  // A graph's nodes have no shapes, so their time is no part of a rate.
  const Throughput rate{stats.flops, stats.bytes,
                        on_gpu ? stats.gpu_ns() - stats.gpu_graph_ns : stats.host_ns()};
  return row.add("count", stats.count)
      .time("forward_us", stats.forward_ns)
      .time("backward_us", stats.backward_ns)
      .time("gpu_us", stats.gpu_ns())
      .time("gpu_forward_us", stats.gpu_forward_ns)
      .time("gpu_backward_us", stats.gpu_backward_ns)
      .time("gpu_graph_us", stats.gpu_graph_ns)
      .time("path_us", stats.path_ns)
      .raw("flops", has_formula ? whole_number(stats.flops) : "null")
      .raw("bytes", has_formula ? whole_number(stats.bytes) : "null")
      .add("flops_per_second", has_formula ? rate.flops_per_second() : std::nullopt)
      .add("compiled", stats.compiled);
}

std::optional<double> unless_zero(double number) {
  return number == 0 ? std::nullopt : std::optional(number);
}

std::string peaks_json(const Peaks& peaks) {
  if (peaks == Peaks{}) return "null";
  JsonObject flops;
  for (std::size_t index = 0; index < static_cast<std::size_t>(Precision::Other); ++index)
    flops.add(kPrecisionNames[index], unless_zero(peaks.flops_per_second[index]));
  return JsonObject()
      .add("bytes_per_second", unless_zero(peaks.bytes_per_second))
      .add("flops_per_second", flops)
      .text();
}

std::string roofline_json(const Roofline& roofline) {
  if (roofline.empty()) return "null";
  auto rows = ranked(roofline.by_shape, [&](const Arithmetic& work) { return roofline.timed(work).ns; });
  rows.resize(std::min(rows.size(), kMostRooflineRows));
  auto uncovered = ranked(roofline.uncovered(), std::identity{});
  uncovered.resize(std::min(uncovered.size(), kMostRooflineRows));
  return with_arithmetic(JsonObject()
                             .add("of", roofline.has_gpu_work ? "GPU" : "host")
                             .text_or_null("device", roofline.device)
                             .raw("peaks", peaks_json(roofline.peaks)),
                         roofline, roofline.all)
      .time("us", roofline.timed(roofline.all).ns)
      .add("flop_utilisation_pct", roofline.utilisation_percent())
      .list("operators", rows,
            [&](const auto* entry) {
              const auto& [shape, work] = *entry;
              return with_arithmetic(
                         JsonObject()
                             .add("name", shape.name)
                             .add("shapes", shape.shapes)
                             .add("precision", kPrecisionNames[static_cast<std::size_t>(shape.precision)])
                             .add("count", work.calls),
                         roofline, work)
                  .time("us", roofline.timed(work).ns)
                  .add("intensity", work.flops / work.bytes)
                  .text_or_null("bound", roofline.timed(work).bound())
                  .add("bound_pct", roofline.timed(work).percent_of_bound());
            })
      .time("no_formula_us", roofline.uncovered_ns())
      .add("no_formula_pct", roofline.percent_of_time(roofline.uncovered_ns()))
      .list("no_formula", uncovered,
            [&](const auto* entry) {
              return JsonObject()
                  .add("name", entry->first)
                  .time("us", entry->second)
                  .add("pct", roofline.percent_of_time(entry->second));
            })
      .text();
}

std::string bytes_or_null(std::int64_t bytes) { return bytes < 0 ? "null" : std::to_string(bytes); }

JsonObject place_json(const Holder& holder) {
  return JsonObject()
      .text_or_null("source", holder.source)
      .text_or_null("function", holder.function)
      .text_or_null("module", holder.module)
      .text_or_null("operator", holder.operator_name);
}

JsonObject holder_json(const Holder& holder) {
  return place_json(holder).add("bytes", holder.bytes).add("blocks", holder.blocks);
}

std::string failure_json(const std::optional<FailedRequest>& failure) {
  if (!failure) return "null";
  return place_json(failure->request)
      .add("bytes", failure->request.bytes)
      .add("count", failure->count)
      .add("rank", failure->rank)
      .time("at_us", failure->time_ns)
      .add("allocated_bytes", failure->allocated)
      .add("reserved_bytes", failure->reserved)
      .list("holders", failure->holders, holder_json)
      .text();
}

JsonObject pool_json(const std::string& name, const Pool::Key& key, const Pool& pool, RowLimit& limit) {
  const bool is_cuda = key.allocator == MemoryChange::Allocator::Cuda;
  return JsonObject()
      .add("device", name)
      .add("allocator", is_cuda ? trace::allocator::kCuda : trace::allocator::kPyTorch)
      .add("rank", pool.rank)
      .add("trace", pool.trace)
      .add("peak_bytes", pool.peak.allocated)
      .time("peak_at_us", pool.peak.time_ns)
      .raw("reserved_bytes", bytes_or_null(pool.peak.reserved))
      .raw("peak_reserved_bytes", bytes_or_null(pool.peak_reserved))
      .list("holders", limit.first("holders", pool.holders), holder_json)
      .list("modules", limit.first("memory.modules", pool.modules),
            [](const Holder& holder) {
              return JsonObject()
                  .text_or_null("name", holder.module)
                  .add("bytes", holder.bytes)
                  .add("blocks", holder.blocks);
            })
      .list("lines", limit.first("memory.lines", pool.lines),
            [](const Holder& line) {
              return place_json(line).add("allocated_bytes", line.bytes).add("allocations", line.blocks);
            })
      .list("growth", pool.growth,
            [](const Growth& growth) {
              return place_json(growth.line)
                  .add("bytes_per_step", growth.line.bytes)
                  .add("leak", growth.is_leak);
            })
      .raw("out_of_memory", failure_json(pool.failure))
      .list("curve", pool.curve, [](const Pool::Point& point) {
        return fmt::format("[{}, {}, {}]", microseconds(point.time_ns), point.allocated,
                           bytes_or_null(point.reserved));
      });
}

}  // namespace

std::string whole_number(double number) { return fmt::format("{:.0f}", number); }

JsonObject ArithmeticKeys::of_operator(JsonObject row, const std::string& name) const {
  return with_arithmetic(std::move(row), roofline_, found_in(roofline_.by_operator, name));
}

JsonObject ArithmeticKeys::of_line(JsonObject row, const std::string& source) const {
  return with_arithmetic(std::move(row), roofline_, found_in(roofline_.by_line, source));
}

JsonObject ArithmeticKeys::of_shape(JsonObject row, const std::string& name,
                                    const std::string& shapes) const {
  Arithmetic sum;
  const auto end = roofline_.by_shape.upper_bound({name, shapes, Precision::Other});
  for (auto at = roofline_.by_shape.lower_bound({name, shapes, Precision::Fp64}); at != end; ++at)
    sum.merge(at->second);
  return with_arithmetic(std::move(row), roofline_, sum);
}

JsonObject RowLimit::left_out() const {
  JsonObject lists;
  for (const auto& [list, rows] : left_out_) lists.add(list, rows);
  return lists;
}

void add_model(JsonObject& report, const Summary& summary, RowLimit& limit) {
  const bool on_gpu = summary.totals.has_gpu_work();
  const auto layers = ranked(summary.layers.by_name, [&](const Layer& layer) {
    return !limit.is_set() ? 0 : on_gpu ? layer.stats.gpu_ns() : layer.stats.host_ns();
  });
  report
      .list("modules", limit.first("modules", layers),
            [&](const auto* entry) {
              const auto& [name, layer] = *entry;
              return with_layer(JsonObject()
                                    .add("name", name)
                                    .add("class", layer.class_name)
                                    .text_or_null("parent", layer.parent),
                                layer.stats, on_gpu)
                  .add("odd", layer.is_odd);
            })
      .list("module_tree", limit.first("module_tree", summary.layers.tree()),
            [&](const LayerRow& row) {
              return with_layer(JsonObject()
                                    .add("label", row.label)
                                    .add("class", row.class_name)
                                    .add("depth", row.depth)
                                    .add("instances", row.instances),
                                row.stats, on_gpu)
                  .add("odd", row.is_odd);
            })
      .raw("roofline", roofline_json(summary.roofline))
      .list("memory", summary.pools.in_order(), [&](const auto* entry) {
        return pool_json(summary.pools.name(entry->first), entry->first, entry->second, limit);
      });
}

}  // namespace kerntap::analysis
