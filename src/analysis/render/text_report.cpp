#include <fmt/format.h>

#include <algorithm>

#include "analysis/render/renderings.hpp"
#include "analysis/render/text_answer.hpp"
#include "analysis/render/text_model.hpp"
#include "analysis/render/text_table.hpp"
#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

// Some of AMD's traces give no sizes.
std::string copied(std::int64_t bytes) {
  return bytes == 0 ? "-" : readable_size(static_cast<double>(bytes));
}

std::string label(const TraceSummary& trace, std::optional<int> rank) {
  std::vector<std::string> parts;
  if (trace.info.cycle) parts.push_back(fmt::format("cycle {}", *trace.info.cycle));
  if (rank) parts.push_back(fmt::format("rank {}", *rank));
  if (trace.info.own) parts.push_back(fmt::format("pid {}", trace.info.pid));
  if (!trace.info.own) parts.emplace_back(without_folders(trace.path));
  return fmt::to_string(fmt::join(parts, ", "));
}

class TextReport {
 public:
  TextReport(const Summary& summary, std::size_t rows, const Terminal& terminal)
      : summary_(summary), totals_(summary.totals), rows_(rows), terminal_(terminal) {}

  std::string write() {
    text_ = text_answer(summary_, rows_, terminal_);
    delays();
    lines();
    text_ += text_modules(summary_, rows_, terminal_) + text_arithmetic(summary_, rows_, terminal_);
    gpu_work(Kind::Kernel, "Kernels");
    gpu_work(Kind::Copy, "Copies");
    host_work();
    calls();
    gpu_time();
    streams();
    steps();
    text_ += text_memory(summary_, rows_, terminal_);
    return std::move(text_);
  }

 private:
  // The rows that do not fit are added up, so that the table still adds up to its whole. `take` gives
  // an item's name and figures, and `further` rows come last.
  template <class Sum, class Items, class Take, class Cells>
  void table(const std::string& title, TextTable::Cells columns, const Items& items, Take take, Cells cells,
             const std::vector<std::pair<std::string, Sum>>& further = {}) {
    if (items.empty()) return;
    TextTable table(title, std::move(columns));
    Sum rest;
    for (std::size_t i = 0; i < items.size(); ++i) {
      const auto [name, figures] = take(items[i]);
      if (i < rows_) table.add(name, cells(figures));
      if (i >= rows_) rest.merge(figures);
    }
    if (items.size() > rows_)
      table.add(fmt::format("... and {} more (see --top)", items.size() - rows_), cells(rest));
    for (const auto& [name, figures] : further) table.add(name, cells(figures));
    text_ += table.text(terminal_);
  }

  void gpu_time() {
    std::vector<std::pair<const Usage*, std::string>> devices;
    for (const TraceSummary& trace : summary_.traces) {
      for (const DeviceUsage& device : trace.devices) {
        const std::string gpu = trace.devices.size() > 1 ? fmt::format("GPU {}, ", device.device) : "";
        devices.emplace_back(&device.usage, gpu + label(trace, device.rank));
      }
    }
    table<Usage>(
        "GPU use", {"time", "compute", "network", "copies", "idle", "overlap", "launch delay"}, devices,
        [](const auto& entry) { return std::pair(entry.second, *entry.first); },
        [](const Usage& usage) -> TextTable::Cells {
          return {
              time_cell(usage.span_ns),
              percent_cell(usage.compute_ns, usage.span_ns),
              percent_cell(usage.exposed_communication_ns, usage.span_ns),
              percent_cell(usage.exposed_copy_ns(), usage.span_ns),
              percent_cell(usage.idle_ns(), usage.span_ns),
              percent_cell(usage.communication_ns - usage.exposed_communication_ns, usage.communication_ns),
              time_cell(usage.launch_delay.mean_ns())};
        });
  }

  [[nodiscard]] std::string suffix(const TraceSummary& trace, std::optional<int> rank) const {
    return summary_.traces.size() > 1 || trace.processes.size() > 1 ? " of " + label(trace, rank) : "";
  }

  void streams() {
    std::vector<std::pair<std::string, StreamUsage>> streams;
    for (const TraceSummary& trace : summary_.traces) {
      for (const DeviceUsage& device : trace.devices) {
        for (const StreamUsage& stream : device.usage.streams)
          streams.emplace_back(
              fmt::format("GPU {} stream {}{}", stream.device, stream.stream, suffix(trace, device.rank)),
              stream);
      }
    }
    std::ranges::stable_sort(streams, std::greater{}, [](const auto& entry) { return entry.second.busy_ns; });
    table<StreamUsage>("Streams", {"busy", "waits for host", "short gaps", "other waits"}, streams,
                       std::identity(), [](const StreamUsage& stream) -> TextTable::Cells {
                         return {time_cell(stream.busy_ns), time_cell(stream.host_wait_ns),
                                 time_cell(stream.kernel_wait_ns), time_cell(stream.other_wait_ns)};
                       });
  }

  void steps() {
    std::vector<std::pair<std::string, StepUsage>> steps;
    std::vector<std::pair<std::string, StepUsage>> further = {{"(start-up)", {}},
                                                              {"(the rest, outside steps)", {}}};
    for (const TraceSummary& trace : summary_.traces) {
      for (const StepUsage& step : trace.steps.each)
        steps.emplace_back(fmt::format("step {}{}", step.number, suffix(trace, step.rank)), step);
      further[0].second.merge(trace.steps.start_up);
      further[1].second.merge(trace.steps.rest);
    }
    std::erase_if(further,
                  [](const auto& row) { return row.second.duration_ns == 0 && row.second.gpu_ns == 0; });
    table<StepUsage>(
        "Steps", {"time", "GPU time", "kernels", "syncs"}, steps, std::identity(),
        [](const StepUsage& step) -> TextTable::Cells {
          return {time_cell(step.duration_ns), time_cell(step.gpu_ns), std::to_string(step.kernels),
                  std::to_string(step.syncs)};
        },
        further);
  }

  void delays() {
    table<Stats>(
        "Late ranks", {"others wait", "times last"}, summary_.collectives.delays(),
        [](const Delay& delay) {
          return std::pair(fmt::format("rank {}, above all to {}", delay.rank, short_name(delay.collective)),
                           Stats{.count = delay.times_last, .total_ns = delay.wait_ns});
        },
        [](const Stats& stats) -> TextTable::Cells {
          return {time_cell(stats.total_ns), std::to_string(stats.count)};
        });
  }

  static std::pair<std::string, Stats> named(const Totals::Table::value_type* entry) { return *entry; }
  static std::pair<std::string, Stats> briefly_named(const Totals::Table::value_type* entry) {
    return {short_name(entry->first), entry->second};
  }

  void gpu_work(Kind kind, const char* title) {
    std::int64_t whole = 0;
    for (const auto& [name, stats] : totals_[kind]) whole += stats.total_ns;
    table<Stats>(title, {"time", "count", "mean", kind == Kind::Copy ? "bytes" : "share"},
                 ranked(totals_[kind], &Stats::total_ns), briefly_named,
                 [&](const Stats& stats) -> TextTable::Cells {
                   return {time_cell(stats.total_ns), std::to_string(stats.count), time_cell(stats.mean_ns()),
                           kind == Kind::Copy ? copied(stats.bytes) : percent_cell(stats.total_ns, whole)};
                 });
  }

  void lines() {
    std::vector<std::pair<std::string, LineStats>> further;
    if (totals_.without_line.gpu.count + totals_.without_line.host.count != 0)
      further.emplace_back(kNoLine, totals_.without_line);
    table<LineStats>(
        "Source lines", {"GPU time", "launches", "host time", "calls"}, totals_.ranked_lines(),
        [](const auto* entry) {
          return std::pair(place_in_words(entry->first, entry->second.function), entry->second);
        },
        [](const LineStats& line) -> TextTable::Cells {
          return {time_cell(line.gpu.total_ns), std::to_string(line.gpu.count), time_cell(line.host.total_ns),
                  std::to_string(line.host.count)};
        },
        further);
  }

  void calls() {
    table<Stats>("CUDA calls", {"time", "count", "mean", "longest"},
                 ranked(totals_[Kind::Call], &Stats::total_ns), named,
                 [](const Stats& stats) -> TextTable::Cells {
                   return {time_cell(stats.total_ns), std::to_string(stats.count), time_cell(stats.mean_ns()),
                           time_cell(stats.max_ns)};
                 });
  }

  static TextTable::Cells host_row(const Stats& stats) {
    return {time_cell(stats.total_ns), std::to_string(stats.count), time_cell(stats.self_ns),
            time_cell(stats.gpu_ns)};
  }

  static std::vector<std::pair<std::string, Stats>> outside(std::string_view what, std::int64_t gpu_ns) {
    if (gpu_ns == 0) return {};
    return {{fmt::format("(the rest, outside {})", what), {.gpu_ns = gpu_ns}}};
  }

  void host_work() {
    const TextTable::Cells columns = {"host time", "count", "own time", "GPU time"};
    const auto without_steps = [](auto entries) {
      std::erase_if(entries, [](const auto* entry) { return step_number(entry->first).has_value(); });
      return entries;
    };
    const auto cost = [](const Stats& stats) { return stats.self_ns + stats.gpu_ns; };
    table<Stats>("Operators", columns, without_steps(ranked(totals_[Kind::Operator], cost)), named, host_row,
                 outside("operators", totals_.gpu_outside_operators_ns));
    table<Stats>(
        "Operators by shape", columns, ranked(totals_.by_shape, cost),
        [](const auto* entry) {
          return std::pair(entry->first.first + ' ' + entry->first.second, entry->second);
        },
        host_row);
    table<Stats>("Ranges", columns, without_steps(ranked(totals_[Kind::Range], &Stats::total_ns)), named,
                 host_row, outside("ranges", totals_.gpu_outside_ranges_ns));
    table<Stats>(
        "Compiled regions", columns, std::vector(totals_.compiled.begin(), totals_.compiled.end()),
        [&](const auto& entry) {
          const auto& [function, source] = entry.second;
          return std::pair(entry.first + ' ' + place_in_words(without_folders(source), function),
                           totals_.of_region(entry.first));
        },
        host_row);
  }

  const Summary& summary_;
  const Totals& totals_;
  std::size_t rows_;
  const Terminal& terminal_;
  std::string text_;
};

}  // namespace

std::string text_report(const Summary& summary, std::size_t rows, const Terminal& terminal) {
  return TextReport(summary, rows, terminal).write();
}

}  // namespace kerntap::analysis
