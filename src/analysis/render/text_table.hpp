#pragma once

#include <string>
#include <vector>

namespace kerntap::analysis {

// A table for a terminal. Figures come first, aligned right; the last column is a name, cut if it is long.
class TextTable {
 public:
  using Row = std::vector<std::string>;

  explicit TextTable(Row heading) { add(std::move(heading)); }

  void add(Row row);
  // Starts with a blank line. Empty if no row was added.
  [[nodiscard]] std::string text() const;

 private:
  std::vector<Row> rows_;
};

}  // namespace kerntap::analysis
