#include "analysis/summary/overview.hpp"

#include <algorithm>

#include "analysis/walk/names.hpp"
#include "trace/rows.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kMostRows = 4096;
constexpr std::size_t kRowsAfterPruning = 512;
constexpr std::size_t kLongestName = 1024;

template <class Rows>
std::vector<std::size_t> keys_of_largest(const Rows& rows, std::size_t count) {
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

}  // namespace

void Overview::event(const trace::Event& event) {
  if (event.category == trace::Category::Kernel) return kernels.add(event);
  if (event.category != trace::Category::Range || event.instant) return;
  if (const auto number = step_number(event.name)) {
    const bool is_own = std::ranges::find(event.arguments, trace::kOwnStepKey, &trace::Argument::key) !=
                        event.arguments.end();
    if (*number == 0 || event.unfinished || !is_own) return;
    ++steps.count;
    steps.total_ns += event.duration_ns;
  } else if (!is_operator_echo(event.name)) {
    ranges.add(event);
  }
}

Overview::Row& Overview::Table::row_for(std::string_view name) {
  if (rows_.size() == kMostRows) {
    decltype(rows_) kept(kMostRows);
    for (const std::size_t key : keys_of_largest(rows_, kRowsAfterPruning)) kept.insert(rows_.extract(key));
    rows_ = std::move(kept);
    is_pruned_ = true;
  }
  Row& row = rows_[std::hash<std::string_view>{}(name)];
  if (row.count == 0) row.name = name.substr(0, kLongestName);
  return row;
}

void Overview::Table::add(const trace::Event& event) {
  if (latest_ == nullptr || latest_->name != event.name) latest_ = &row_for(event.name);
  ++latest_->count;
  if (event.has_duration()) latest_->total_ns += event.duration_ns;
}

std::vector<Overview::Row> Overview::Table::largest(std::size_t count) const {
  std::vector<Row> rows;
  for (const std::size_t key : keys_of_largest(rows_, count)) rows.push_back(rows_.at(key));
  return rows;
}

}  // namespace kerntap::analysis
