#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "analysis/render/terminal.hpp"

namespace kerntap::analysis {

// A table that fits a terminal: the title, then on each row a name and its figures. A column with nothing but
// zeros and dashes is left out, and so are the last columns where the names need the room.
class TextTable {
 public:
  using Cells = std::vector<std::string>;

  TextTable(const std::string& title, Cells columns) { add(title, std::move(columns)); }

  void add(const std::string& name, Cells cells);
  // Starts with a blank line. Empty if no row was added.
  [[nodiscard]] std::string text(const Terminal& terminal) const;

 private:
  struct Row {
    std::string name;
    Cells cells;
  };

  std::vector<Row> rows_;  // the heading first
};

// For cells.
std::string time_cell(std::int64_t ns);
std::string percent_cell(std::int64_t part, std::int64_t whole);
// "model.py:88 (forward)", with no more than the file's own folder.
std::string place_in_words(std::string_view source, std::string_view function);

}  // namespace kerntap::analysis
