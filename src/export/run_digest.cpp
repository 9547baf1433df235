#include "export/run_digest.hpp"

#include <fmt/format.h>

#include "analysis/render/text_answer.hpp"
#include "analysis/render/text_table.hpp"
#include "support/text.hpp"

namespace kerntap::exporting {
namespace {

using analysis::Overview;

constexpr std::size_t kShown = 3;
constexpr std::size_t kLongestName = 40;
// One cycle may hold any number of short-lived processes.
constexpr std::size_t kMostTraces = 4096;
constexpr std::size_t kMostNames = 100'000;

std::string listed(const std::vector<Overview::Row>& rows, bool are_lower_bounds) {
  std::vector<std::string> items;
  items.reserve(rows.size());
  for (const auto& [name, count, total_ns] : rows) {
    items.push_back(fmt::format("{} {}{} ({}x)",
                                analysis::elided(printable(analysis::short_name(name)), kLongestName),
                                are_lower_bounds ? "at least " : "", analysis::time_cell(total_ns), count));
  }
  return fmt::to_string(fmt::join(items, "; "));
}

// By their own time, so that linear, matmul and mm are one cost.
std::vector<Overview::Row> costliest_operators(const analysis::Totals& totals) {
  std::vector<Overview::Row> rows;
  for (const auto* entry : ranked(totals[analysis::Kind::Operator], &analysis::Stats::self_ns)) {
    if (rows.size() == kShown) break;
    rows.push_back({entry->first, entry->second.count, entry->second.self_ns});
  }
  return rows;
}

}  // namespace

bool RunDigest::turn_to(std::uint32_t cycle) {
  if (cycle <= cycle_) return cycle != 0 && (cycle == cycle_ || accumulate_);
  cycle_ = cycle;
  if (!accumulate_) overview_.emplace();
  // A rank that died in an earlier cycle may be why the others hang.
  analysis::Standstills dead = std::move(summary_.standstills);
  std::erase_if(dead.by_process,
                [](const auto& entry) { return entry.second.death.empty() || !entry.second.rank; });
  summary_ = {};
  summary_.explanation.leaves_out_first_steps = true;
  summary_.standstills = std::move(dead);
  is_partial_ = false;
  return true;
}

void RunDigest::add(std::optional<analysis::Summary> summary) {
  if (summary) world_size_ = std::max(world_size_, summary->world_size());
  is_partial_ |= !summary || summary_.traces.size() == kMostTraces ||
                 summary_.totals[analysis::Kind::Range].size() > kMostNames;
  if (!is_partial_ && summary && summary->traces.front().info.cycle == cycle_) {
    summary_.merge(std::move(*summary));
  } else if (summary) {
    summary_.standstills.merge(summary->standstills);
  }
}

std::string RunDigest::verdict() const {
  const auto hang = find_hang(summary_.standstills, world_size_);
  return hang ? hang->message() : "";
}

std::string RunDigest::closing_lines(std::size_t columns) const {
  const analysis::Terminal terminal{.columns = columns};
  std::string text;
  if (!is_partial_ && !summary_.traces.empty()) {
    text = brief_answer(summary_, terminal);
  } else if (const Overview::Row& steps = overview_->steps; steps.count != 0) {
    const std::int64_t mean_ns = steps.total_ns / static_cast<std::int64_t>(steps.count);
    text = terminal.wrapped("Step time: ", fmt::format("mean {}, over {}", analysis::time_cell(mean_ns),
                                                       counted(steps.count, "step")));
  }
  const auto kernels = overview_->kernels.largest(kShown);
  const auto operators =
      is_partial_ || !kernels.empty() ? decltype(kernels){} : costliest_operators(summary_.totals);
  text += terminal.wrapped("Kernels:   ", listed(kernels, overview_->kernels.is_pruned()));
  text += terminal.wrapped("Operators: ", listed(operators, false));
  if (summary_.totals[analysis::Kind::Operator].empty() && overview_->steps.count == 0)
    text += terminal.wrapped("Ranges:    ",
                             listed(overview_->ranges.largest(kShown), overview_->ranges.is_pruned()));
  return text;
}

}  // namespace kerntap::exporting
