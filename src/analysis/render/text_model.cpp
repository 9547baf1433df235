#include "analysis/render/text_model.hpp"

#include <fmt/format.h>

#include "analysis/render/text_table.hpp"
#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kTreeRowsPerRow = 2;
constexpr double kMuchUncovered = 10;  // percent of the time, in which there may be products too

std::string in_thousands(std::optional<double> amount, std::string_view unit = "") {
  if (amount.value_or(0) == 0) return "-";
  constexpr std::string_view kPrefixes = " kMGTPE";
  std::size_t prefix = 0;
  for (; *amount >= 999.5 && prefix + 1 < kPrefixes.size(); ++prefix) *amount /= 1000;
  const std::string suffix = std::string(kPrefixes.substr(prefix, prefix == 0 ? 0 : 1)).append(unit);
  return fmt::format("{:.3g}{}{}", *amount, suffix.empty() ? "" : " ", suffix);
}

std::string size_cell(std::int64_t bytes) {
  return bytes <= 0 ? "-" : readable_size(static_cast<double>(bytes));
}

std::string more_rows(std::size_t count) { return fmt::format("... and {} more (see --top)", count); }

std::string tree_label(const LayerRow& row) {
  std::string label = std::string(2 * row.depth, ' ') + row.label;
  if (!row.label.starts_with(row.class_name)) label += ' ' + row.class_name;
  if (row.instances > 1) label += fmt::format(" x{}", row.instances);
  if (row.stats.compiled) label += " (compiled)";
  return row.is_odd ? label + " <- odd" : label;
}

TextTable::Cells arithmetic_cells(const Roofline& roofline, const Arithmetic& work, bool with_bound) {
  const Throughput& timed = roofline.timed(work);
  const auto percent = with_bound ? timed.percent_of_bound() : std::nullopt;
  return {time_cell(timed.ns), in_thousands(timed.flops_per_second()),
          in_thousands(timed.bytes_per_second(), "B"),
          percent ? fmt::format("{:.0f}% {}", *percent, timed.bound()) : "-", std::to_string(work.calls)};
}

std::string utilisation_line(const Roofline& roofline) {
  const std::string done = in_thousands(roofline.all.flops, "FLOP");
  if (const auto percent = roofline.utilisation_percent())
    return fmt::format("{} in all. FLOP utilisation: {}{:.1f}% of the peak{}.", done,
                       roofline.percent_of_time(roofline.uncovered_ns()) > kMuchUncovered ? "at least " : "",
                       *percent, roofline.device.empty() ? "" : " of " + roofline.device);
  if (!roofline.has_gpu_work) return fmt::format("{} in all.", done);
  return fmt::format("{} in all. No peak is known for this GPU and type: see --peak-tflops.", done);
}

std::string holders_table(const std::string& title, const std::vector<Holder>& holders, std::int64_t whole,
                          std::size_t rows, const Terminal& terminal) {
  TextTable table(title, {"bytes", "share", "blocks"});
  const auto add = [&](const std::string& name, const Holder& holder) {
    table.add(name,
              {size_cell(holder.bytes), percent_cell(holder.bytes, whole), std::to_string(holder.blocks)});
  };
  Holder rest;
  for (std::size_t index = 0; index < holders.size(); ++index) {
    const Holder& holder = holders[index];
    if (index >= rows) {
      rest.bytes += holder.bytes;
      rest.blocks += holder.blocks;
    } else if (holder.source.empty() && holder.function.empty() && holder.operator_name.empty()) {
      add(holder.module.empty() ? "(the rest)" : holder.module, holder);
    } else {
      add(holder.source.empty() ? holder.place() : place_in_words(holder.source, holder.function), holder);
    }
  }
  if (holders.size() > rows) add(more_rows(holders.size() - rows), rest);
  return table.text(terminal);
}

}  // namespace

// The longest rows are shown, in the tree's order. A parent is never shorter than its child.
std::string text_modules(const Summary& summary, std::size_t rows, const Terminal& terminal) {
  const std::vector<LayerRow> tree = summary.layers.tree();
  const bool on_gpu = summary.layers.have_gpu_work();
  const auto time_of = [&](const LayerRow& row) { return on_gpu ? row.stats.gpu_ns() : row.stats.host_ns(); };
  std::vector<const LayerRow*> shown;
  shown.reserve(tree.size());
  for (const LayerRow& row : tree) shown.push_back(&row);
  std::ranges::stable_sort(shown, std::greater{}, [&](const LayerRow* row) { return time_of(*row); });
  shown.resize(std::min(shown.size(), kTreeRowsPerRow * std::min(rows, shown.size())));
  std::ranges::sort(shown);
  TextTable table("Modules", {"GPU time", "forward", "backward", "on the path", "calls", "FLOPs"});
  for (const LayerRow* row : shown) {
    const LayerStats& stats = row->stats;
    table.add(tree_label(*row),
              {time_cell(stats.gpu_ns()), time_cell(stats.forward_ns), time_cell(stats.backward_ns),
               time_cell(stats.path_ns), std::to_string(stats.count), in_thousands(stats.flops)});
  }
  if (shown.size() < tree.size()) table.add(more_rows(tree.size() - shown.size()), TextTable::Cells(6, "-"));
  return table.text(terminal);
}

std::string text_arithmetic(const Summary& summary, std::size_t rows, const Terminal& terminal) {
  const Roofline& roofline = summary.roofline;
  if (roofline.empty()) return {};
  TextTable table("Arithmetic", {roofline.has_gpu_work ? "GPU time" : "time", "FLOP/s", "bytes/s",
                                 "of its bound", "calls"});
  const auto entries =
      ranked(roofline.by_shape, [&](const Arithmetic& work) { return roofline.timed(work).ns; });
  Arithmetic rest;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const auto& [shape, work] = *entries[index];
    std::string shapes = shape.shapes;
    for (std::size_t at = 0; (at = shapes.find(",[]", at)) != std::string::npos;) shapes.erase(at, 3);
    if (index < rows) table.add(shape.name + ' ' + shapes, arithmetic_cells(roofline, work, true));
    if (index >= rows) rest.merge(work);
  }
  if (entries.size() > rows)
    table.add(more_rows(entries.size() - rows), arithmetic_cells(roofline, rest, false));
  if (const std::int64_t ns = roofline.uncovered_ns(); ns != 0) {
    table.add(fmt::format("(no formula: {:.0f}% of the time)", roofline.percent_of_time(ns)),
              {time_cell(ns), "-", "-", "-", "-"});
  }
  return table.text(terminal) + terminal.wrapped("", utilisation_line(roofline));
}

std::string text_memory(const Summary& summary, std::size_t rows, const Terminal& terminal) {
  const auto pools = summary.pools.in_order();
  if (pools.empty()) return {};
  TextTable table("Memory", {"peak", "reserved then", "most reserved", "growth a step"});
  const auto* chosen = pools.front();
  for (const auto* entry : pools) {
    const auto& [key, pool] = *entry;
    std::int64_t growth = 0;
    for (const Growth& line : pool.growth) growth += line.line.bytes;
    table.add(summary.pools.name(key), {size_cell(pool.peak.allocated), size_cell(pool.peak.reserved),
                                        size_cell(pool.peak_reserved), size_cell(growth)});
    if (key.device != MemoryChange::kHost && pool.peak.allocated > chosen->second.peak.allocated)
      chosen = entry;
  }
  const auto& [key, pool] = *chosen;
  const std::string title = "Peak of " + summary.pools.name(key);
  std::string text = table.text(terminal) +
                     holders_table(title + " by line", pool.holders, pool.peak.allocated, rows, terminal);
  if (std::ranges::any_of(pool.modules, [](const Holder& holder) { return !holder.module.empty(); }))
    text += holders_table(title + " by module", pool.modules, pool.peak.allocated, rows, terminal);
  return text;
}

}  // namespace kerntap::analysis
