#include "analysis/summary/overview.hpp"

#include <algorithm>

#include "analysis/render/text_table.hpp"
#include "analysis/summary/totals.hpp"
#include "analysis/walk/names.hpp"
#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kShownRows = 5;
constexpr std::size_t kMostRows = 4096;
constexpr std::size_t kRowsAfterPruning = 512;
constexpr std::size_t kLongestName = 1024;
constexpr std::array<const char*, 5> kTitles = {"Kernels", "Copies", "CUDA calls", "Operators", "Ranges"};

}  // namespace

void Overview::event(const trace::Event& event) {
  if (event.category == trace::Category::Range && is_operator_echo(event.name)) return;
  if (const auto kind = kind_of(event.category)) tables_[static_cast<std::size_t>(*kind)].add(event);
}

Overview::Row& Overview::Table::row_for(std::string_view name) {
  if (rows.size() == kMostRows) {
    decltype(rows) kept(kMostRows);
    for (const std::size_t key : largest(kRowsAfterPruning)) kept.insert(rows.extract(key));
    rows = std::move(kept);
    pruned = true;
  }
  if (step_number(name)) name = "ProfilerStep";
  Row& row = rows[std::hash<std::string_view>{}(name)];
  if (row.count == 0) row.name = name.substr(0, kLongestName);
  return row;
}

void Overview::Table::add(const trace::Event& event) {
  if (latest == nullptr || latest->name != event.name) latest = &row_for(event.name);
  Row& row = *latest;
  ++row.count;
  if (!event.has_duration()) return;
  ++row.timed;
  row.total_ns += event.duration_ns;
}

std::vector<std::size_t> Overview::Table::largest(std::size_t count) const {
  std::vector<std::pair<std::int64_t, std::size_t>> totals;
  totals.reserve(rows.size());
  for (const auto& [key, row] : rows) totals.emplace_back(row.total_ns, key);
  const auto kept = totals.begin() + static_cast<std::ptrdiff_t>(std::min(count, totals.size()));
  std::ranges::nth_element(totals, kept, std::greater{});
  std::sort(totals.begin(), kept, std::greater{});
  std::vector<std::size_t> keys;
  for (auto total = totals.begin(); total != kept; ++total) keys.push_back(total->second);
  return keys;
}

void Overview::print(std::FILE* out) const {
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    const Table& table = tables_[i];
    const std::string note = table.pruned ? " (too many names: these figures are lower bounds)" : "";
    TextTable text({"total", "count", "mean", kTitles[i] + note});
    for (const std::size_t key : table.largest(kShownRows)) {
      const Row& row = table.rows.at(key);
      const auto total = static_cast<double>(row.total_ns);
      text.add({readable_time(total), std::to_string(row.count),
                row.timed == 0 ? "-" : readable_time(total / static_cast<double>(row.timed)),
                short_name(row.name)});
    }
    std::fputs(text.text().c_str(), out);
  }
}

}  // namespace kerntap::analysis
