#include <fmt/format.h>

#include <algorithm>

#include "analysis/render/renderings.hpp"
#include "analysis/render/text_table.hpp"
#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

std::string time(std::int64_t ns) { return readable_time(static_cast<double>(ns)); }

std::string percent(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? "-"
                    : fmt::format("{:.1f}%", 100.0 * static_cast<double>(part) / static_cast<double>(whole));
}

// Some of AMD's traces give no sizes.
std::string copied(std::int64_t bytes) {
  return bytes == 0 ? "-" : readable_size(static_cast<double>(bytes));
}

std::string place(const std::string& source, const std::string& function) {
  if (source.empty()) return function.empty() ? "" : "in " + function;
  return function.empty() ? source : fmt::format("{} ({})", source, function);
}

// Lines are read from the right, so a long path loses its first folders.
std::string short_path(const std::string& path) {
  constexpr std::size_t kLongest = 60;
  const std::size_t cut = path.size() > kLongest ? path.find('/', path.size() - kLongest) : std::string::npos;
  return cut == std::string::npos ? path : "..." + path.substr(cut);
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
  TextReport(const Summary& summary, std::size_t rows)
      : summary_(summary), totals_(summary.totals), rows_(rows) {}

  std::string write() {
    heading();
    findings();
    gpu_time();
    streams();
    steps();
    delays();
    gpu_work(Kind::Kernel, "Kernels");
    gpu_work(Kind::Copy, "Copies");
    lines();
    calls();
    host_work();
    return std::move(text_);
  }

 private:
  // The rows that do not fit are added up, so that the table still adds up to its whole. `take` gives
  // an item's name and figures, and `further` rows come last.
  template <class Sum, class Items, class Take, class Cells>
  void table(TextTable::Row heading, const Items& items, Take take, Cells cells,
             const std::vector<std::pair<std::string, Sum>>& further = {}) {
    if (items.empty()) return;
    TextTable table(std::move(heading));
    Sum rest;
    for (std::size_t i = 0; i < items.size(); ++i) {
      const auto [name, figures] = take(items[i]);
      if (i < rows_) table.add(cells(figures, name));
      if (i >= rows_) rest.merge(figures);
    }
    if (items.size() > rows_)
      table.add(cells(rest, fmt::format("... and {} more (see --top)", items.size() - rows_)));
    for (const auto& [name, figures] : further) table.add(cells(figures, name));
    text_ += table.text();
  }

  void more(std::size_t count) {
    if (count > rows_) text_ += fmt::format("  ... and {} more (see --top)\n", count - rows_);
  }

  void heading() {
    std::size_t steps = 0;
    std::map<std::string, std::int64_t> peaks;
    for (const TraceSummary& trace : summary_.traces) {
      steps += trace.steps.each.size();
      for (const auto& [device, bytes] : trace.peak_memory) peaks[device] = std::max(peaks[device], bytes);
    }
    const std::string models = printable(fmt::to_string(fmt::join(summary_.gpu_models(), ", ")));
    text_ += fmt::format("{}, {}, {}\n", counted(summary_.traces.size(), "trace"), counted(steps, "step"),
                         models.empty() ? "no GPU work" : models);
    if (const auto times = step_times(summary_.all_steps())) {
      text_ += fmt::format("Step time: median {}, 95th percentile {}, mean {}{}\n", time(times->median_ns),
                           time(times->p95_ns), time(times->mean_ns),
                           times->count < steps ? ", without step 0" : "");
    }
    for (const auto& [device, bytes] : peaks) {
      text_ += fmt::format("Peak memory on {}: {}\n", device, readable_size(static_cast<double>(bytes)));
    }
  }

  void findings() {
    const std::vector<Finding> findings = summary_.all_findings();
    text_ += findings.empty() ? "\nNo findings.\n" : "\nFindings\n";
    std::set<Fault> explained;
    for (std::size_t i = 0; i < std::min(rows_, findings.size()); ++i) {
      const Finding& finding = findings[i];
      text_ += fmt::format("{:>3}. {}\n", i + 1, printable(finding.message()));
      const std::string where = place(finding.source, finding.function);
      if (!where.empty()) text_ += fmt::format("     {}\n", printable(where));
      if (explained.insert(finding.fault).second) text_ += fmt::format("     {}\n", finding.remedy());
    }
    more(findings.size());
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
        {"span", "compute", "comm", "copies", "idle", "overlap", "launch delay", "GPU time"}, devices,
        [](const auto& entry) { return std::pair(entry.second, *entry.first); },
        [](const Usage& usage, const std::string& name) -> TextTable::Row {
          return {time(usage.span_ns),
                  percent(usage.compute_ns, usage.span_ns),
                  percent(usage.exposed_communication_ns, usage.span_ns),
                  percent(usage.exposed_copy_ns(), usage.span_ns),
                  percent(usage.idle_ns(), usage.span_ns),
                  percent(usage.communication_ns - usage.exposed_communication_ns, usage.communication_ns),
                  time(usage.launch_delay.mean_ns()),
                  name};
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
    table<StreamUsage>({"busy", "host wait", "kernel wait", "other wait", "Streams"}, streams,
                       std::identity(),
                       [](const StreamUsage& stream, const std::string& name) -> TextTable::Row {
                         return {time(stream.busy_ns), time(stream.host_wait_ns), time(stream.kernel_wait_ns),
                                 time(stream.other_wait_ns), name};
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
        {"time", "GPU", "kernels", "syncs", "Steps"}, steps, std::identity(),
        [](const StepUsage& step, const std::string& name) -> TextTable::Row {
          return {time(step.duration_ns), time(step.gpu_ns), std::to_string(step.kernels),
                  std::to_string(step.syncs), name};
        },
        further);
  }

  void delays() {
    table<Stats>(
        {"others wait", "times last", "Late ranks"}, summary_.collectives.delays(),
        [](const Delay& delay) {
          return std::pair(fmt::format("rank {}, above all to {}", delay.rank, short_name(delay.collective)),
                           Stats{.count = delay.times_last, .total_ns = delay.wait_ns});
        },
        [](const Stats& stats, const std::string& name) -> TextTable::Row {
          return {time(stats.total_ns), std::to_string(stats.count), name};
        });
  }

  static std::pair<std::string, Stats> named(const Totals::Table::value_type* entry) { return *entry; }

  void gpu_work(Kind kind, const char* title) {
    std::int64_t whole = 0;
    for (const auto& [name, stats] : totals_[kind]) whole += stats.total_ns;
    table<Stats>({"total", "count", "mean", kind == Kind::Copy ? "bytes" : "share", title},
                 ranked(totals_[kind], &Stats::total_ns), named,
                 [&](const Stats& stats, const std::string& name) -> TextTable::Row {
                   return {time(stats.total_ns), std::to_string(stats.count), time(stats.mean_ns()),
                           kind == Kind::Copy ? copied(stats.bytes) : percent(stats.total_ns, whole),
                           short_name(name)};
                 });
  }

  void lines() {
    std::vector<std::pair<std::string, LineStats>> further;
    if (totals_.without_line.gpu.count + totals_.without_line.host.count != 0)
      further.emplace_back(kNoLine, totals_.without_line);
    table<LineStats>(
        {"GPU", "launched", "host", "calls", "Source lines"}, totals_.ranked_lines(),
        [](const auto* entry) {
          return std::pair(place(short_path(entry->first), entry->second.function), entry->second);
        },
        [](const LineStats& line, const std::string& name) -> TextTable::Row {
          return {time(line.gpu.total_ns), std::to_string(line.gpu.count), time(line.host.total_ns),
                  std::to_string(line.host.count), name};
        },
        further);
  }

  void calls() {
    table<Stats>({"total", "count", "mean", "max", "CUDA calls"},
                 ranked(totals_[Kind::Call], &Stats::total_ns), named,
                 [](const Stats& stats, const std::string& name) -> TextTable::Row {
                   return {time(stats.total_ns), std::to_string(stats.count), time(stats.mean_ns()),
                           time(stats.max_ns), name};
                 });
  }

  static TextTable::Row host_row(const Stats& stats, const std::string& name) {
    return {time(stats.total_ns), std::to_string(stats.count), time(stats.self_ns), time(stats.gpu_ns), name};
  }

  static std::vector<std::pair<std::string, Stats>> outside(std::string_view what, std::int64_t gpu_ns) {
    if (gpu_ns == 0) return {};
    return {{fmt::format("(the rest, outside {})", what), {.gpu_ns = gpu_ns}}};
  }

  void host_work() {
    const auto titled = [](const char* title) {
      return TextTable::Row{"total", "count", "self", "GPU", title};
    };
    const auto without_steps = [](auto entries) {
      std::erase_if(entries, [](const auto* entry) { return step_number(entry->first).has_value(); });
      return entries;
    };
    const auto cost = [](const Stats& stats) { return stats.self_ns + stats.gpu_ns; };
    table<Stats>(titled("Operators"), without_steps(ranked(totals_[Kind::Operator], cost)), named, host_row,
                 outside("operators", totals_.gpu_outside_operators_ns));
    table<Stats>(
        titled("Operators by shape"), ranked(totals_.by_shape, cost),
        [](const auto* entry) {
          return std::pair(entry->first.first + ' ' + entry->first.second, entry->second);
        },
        host_row);
    table<Stats>(titled("Ranges"), without_steps(ranked(totals_[Kind::Range], &Stats::total_ns)), named,
                 host_row, outside("ranges", totals_.gpu_outside_ranges_ns));
    table<Stats>(
        titled("Compiled regions"), std::vector(totals_.compiled.begin(), totals_.compiled.end()),
        [&](const auto& entry) {
          const auto& [function, source] = entry.second;
          return std::pair(entry.first + ' ' + place(std::string(without_folders(source)), function),
                           totals_.of_region(entry.first));
        },
        host_row);
  }

  const Summary& summary_;
  const Totals& totals_;
  std::size_t rows_;
  std::string text_;
};

}  // namespace

std::string text_report(const Summary& summary, std::size_t rows) {
  return TextReport(summary, rows).write();
}

}  // namespace kerntap::analysis
