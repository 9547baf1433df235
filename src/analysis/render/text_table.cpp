#include "analysis/render/text_table.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kLongestCell = 100;

std::string fitted(std::string text) {
  if (text.size() <= kLongestCell) return text;
  std::size_t cut = kLongestCell - 3;
  while ((text[cut] & 0xC0) == 0x80) --cut;  // not inside a character
  text.resize(cut);
  return text + "...";
}

}  // namespace

void TextTable::add(Row row) {
  for (std::string& cell : row) cell = fitted(printable(cell));
  rows_.push_back(std::move(row));
}

std::string TextTable::text() const {
  if (rows_.size() == 1) return {};
  std::vector<std::size_t> widths(rows_.front().size() - 1, 7);
  for (const Row& row : rows_) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string result = "\n";
  for (const Row& row : rows_) {
    for (std::size_t i = 0; i < widths.size(); ++i)
      result.append(widths[i] - row[i].size() + 2, ' ') += row[i];
    result += "  " + row.back() + '\n';
  }
  return result;
}

}  // namespace kerntap::analysis
