#include "analysis/render/text_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kGap = 2;
constexpr std::size_t kLeastRoomForNames = 24;

bool is_nothing(const std::string& cell) {
  return cell.empty() || cell == "-" || cell == "0" || cell == "0 ns" || cell == "0 B" || cell == "0.0%";
}

}  // namespace

void TextTable::add(const std::string& name, Cells cells) {
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back({(rows_.empty() ? "" : "  ") + printable(name), std::move(cells)});
}

std::string TextTable::text(const Terminal& terminal) const {
  if (rows_.size() == 1) return {};
  std::size_t names = 0;
  for (const Row& row : rows_) names = std::max(names, width_of(row.name));
  std::vector<std::pair<std::size_t, std::size_t>> shown;  // a column and its width
  std::size_t room = terminal.columns;
  for (std::size_t column = 0; column < rows_.front().cells.size(); ++column) {
    if (std::ranges::all_of(std::span(rows_).subspan(1),
                            [&](const Row& row) { return is_nothing(row.cells[column]); }))
      continue;
    std::size_t width = 0;
    for (const Row& row : rows_) width = std::max(width, width_of(row.cells[column]) + kGap);
    if (width + std::min(names, kLeastRoomForNames) > room) break;
    shown.emplace_back(column, width);
    room -= width;
  }
  names = std::min(names, room);

  std::string result = "\n";
  for (const Row& row : rows_) {
    const std::string name = elided(row.name, names);
    std::string figures(shown.empty() ? 0 : names - width_of(name), ' ');
    for (const auto& [column, width] : shown)
      figures.append(width - width_of(row.cells[column]), ' ') += row.cells[column];
    const bool is_heading = &row == rows_.data();
    result += is_heading ? terminal.styled(name, Style::Bold) + terminal.styled(figures, Style::Dim)
                         : name + figures;
    result += '\n';
  }
  return result;
}

std::string time_cell(std::int64_t ns) { return readable_time(static_cast<double>(ns)); }

std::string percent_cell(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? "-"
                    : fmt::format("{:.1f}%", 100.0 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string place_in_words(std::string_view source, std::string_view function) {
  if (source.empty()) return function.empty() ? "" : fmt::format("in {}", function);
  if (const std::size_t slash = source.rfind('/'); slash != std::string_view::npos && slash != 0)
    source.remove_prefix(source.rfind('/', slash - 1) + 1);
  return function.empty() || function == "<module>" ? std::string(source)
                                                    : fmt::format("{} ({})", source, function);
}

}  // namespace kerntap::analysis
