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

std::string label(const TraceSummary& trace) {
  std::vector<std::string> parts;
  if (trace.info.cycle) parts.push_back(fmt::format("cycle {}", *trace.info.cycle));
  if (trace.info.rank) parts.push_back(fmt::format("rank {}", *trace.info.rank));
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
  template <class Items, class Cells>
  void table(TextTable::Row heading, const Items& items, Cells cells) {
    TextTable table(std::move(heading));
    for (std::size_t i = 0; i < std::min(rows_, items.size()); ++i) table.add(cells(items[i]));
    text_ += table.text();
    more(items.size());
  }

  void more(std::size_t count) {
    if (count > rows_) text_ += fmt::format("  ... and {} more (see --top)\n", count - rows_);
  }

  void heading() {
    std::size_t steps = 0;
    std::map<std::string, std::int64_t> peaks;
    for (const TraceSummary& trace : summary_.traces) {
      steps += trace.usage.steps.size();
      for (const auto& [device, bytes] : trace.peak_memory) peaks[device] = std::max(peaks[device], bytes);
    }
    const std::string models = printable(fmt::to_string(fmt::join(summary_.gpu_models(), ", ")));
    text_ += fmt::format("{}, {}, {}\n", counted(summary_.traces.size(), "trace"), counted(steps, "step"),
                         models.empty() ? "no GPU work" : models);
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
    std::vector<const TraceSummary*> traces;
    for (const TraceSummary& trace : summary_.traces) {
      if (!trace.usage.streams.empty()) traces.push_back(&trace);
    }
    table({"span", "compute", "comm", "copies", "idle", "overlap", "launch delay", "GPU time"}, traces,
          [](const TraceSummary* trace) -> TextTable::Row {
            const Usage& usage = trace->usage;
            return {time(usage.span_ns),
                    percent(usage.compute_ns, usage.span_ns),
                    percent(usage.exposed_communication_ns, usage.span_ns),
                    percent(usage.exposed_copy_ns(), usage.span_ns),
                    percent(usage.idle_ns(), usage.span_ns),
                    percent(usage.communication_ns - usage.exposed_communication_ns, usage.communication_ns),
                    time(usage.launch_delay.mean_ns()),
                    label(*trace)};
          });
  }

  template <class Item>
  auto of_all_traces(std::vector<Item> Usage::* items) const {
    std::vector<std::pair<const Item*, std::string>> all;
    for (const TraceSummary& trace : summary_.traces) {
      const std::string suffix = summary_.traces.size() > 1 ? " of " + label(trace) : "";
      for (const Item& item : trace.usage.*items) all.emplace_back(&item, suffix);
    }
    return all;
  }

  void streams() {
    auto streams = of_all_traces(&Usage::streams);
    std::ranges::stable_sort(streams, std::greater{}, [](const auto& entry) { return entry.first->busy_ns; });
    table({"busy", "host wait", "kernel wait", "other wait", "Streams"}, streams,
          [](const auto& entry) -> TextTable::Row {
            const StreamUsage& stream = *entry.first;
            return {time(stream.busy_ns), time(stream.host_wait_ns), time(stream.kernel_wait_ns),
                    time(stream.other_wait_ns),
                    fmt::format("GPU {} stream {}{}", stream.device, stream.stream, entry.second)};
          });
  }

  void steps() {
    table({"time", "GPU", "kernels", "syncs", "Steps"}, of_all_traces(&Usage::steps),
          [](const auto& entry) -> TextTable::Row {
            const StepUsage& step = *entry.first;
            return {time(step.duration_ns), time(step.gpu_ns), std::to_string(step.kernels),
                    std::to_string(step.syncs), fmt::format("step {}{}", step.number, entry.second)};
          });
  }

  void delays() {
    table({"others wait", "times last", "Late ranks"}, summary_.collectives.delays(),
          [](const Delay& delay) -> TextTable::Row {
            return {time(delay.wait_ns), std::to_string(delay.times_last),
                    fmt::format("rank {}, above all to {}", delay.rank, short_name(delay.collective))};
          });
  }

  void gpu_work(Kind kind, const char* title) {
    std::int64_t whole = 0;
    for (const auto& [name, stats] : totals_[kind]) whole += stats.total_ns;
    table({"total", "count", "mean", kind == Kind::Copy ? "bytes" : "share", title},
          ranked(totals_[kind], &Stats::total_ns), [&](const auto* entry) -> TextTable::Row {
            const auto& [name, stats] = *entry;
            return {time(stats.total_ns), std::to_string(stats.count), time(stats.mean_ns()),
                    kind == Kind::Copy ? copied(stats.bytes) : percent(stats.total_ns, whole),
                    short_name(name)};
          });
  }

  void lines() {
    table({"GPU", "launched", "host", "calls", "Source lines"}, totals_.ranked_lines(),
          [](const auto* entry) -> TextTable::Row {
            const auto& [source, line] = *entry;
            return {time(line.gpu.total_ns), std::to_string(line.gpu.count), time(line.host.total_ns),
                    std::to_string(line.host.count), place(short_path(source), line.function)};
          });
  }

  void calls() {
    table({"total", "count", "mean", "max", "CUDA calls"}, ranked(totals_[Kind::Call], &Stats::total_ns),
          [](const auto* entry) -> TextTable::Row {
            const auto& [name, stats] = *entry;
            return {time(stats.total_ns), std::to_string(stats.count), time(stats.mean_ns()),
                    time(stats.max_ns), name};
          });
  }

  static TextTable::Row host_row(const Stats& stats, std::string name) {
    return {time(stats.total_ns), std::to_string(stats.count), time(stats.self_ns), time(stats.gpu_ns),
            std::move(name)};
  }

  void host_work() {
    const auto titled = [](const char* title) {
      return TextTable::Row{"total", "count", "self", "GPU", title};
    };
    const auto named = [](const auto* entry) { return host_row(entry->second, entry->first); };
    const auto without_steps = [](auto entries) {
      std::erase_if(entries, [](const auto* entry) { return step_number(entry->first).has_value(); });
      return entries;
    };
    const auto cost = [](const Stats& stats) { return stats.self_ns + stats.gpu_ns; };
    table(titled("Operators"), without_steps(ranked(totals_[Kind::Operator], cost)), named);
    table(titled("Operators by shape"), ranked(totals_.by_shape, cost), [](const auto* entry) {
      return host_row(entry->second, entry->first.first + ' ' + entry->first.second);
    });
    table(titled("Ranges"), without_steps(ranked(totals_[Kind::Range], &Stats::total_ns)), named);
    table(titled("Compiled regions"), std::vector(totals_.compiled.begin(), totals_.compiled.end()),
          [&](const auto& entry) {
            const auto& [function, source] = entry.second;
            return host_row(totals_.of_region(entry.first),
                            entry.first + ' ' + place(std::string(without_folders(source)), function));
          });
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
