// The parts of `report --json` about modules, arithmetic and memory.
#pragma once

#include "analysis/summary/summary.hpp"
#include "support/json_text.hpp"

namespace kerntap::analysis {

// Add "flops", "bytes" and their rates to a row, as null if it has no formula.
class ArithmeticKeys {
 public:
  explicit ArithmeticKeys(const Roofline& roofline) : roofline_(roofline) {}

  [[nodiscard]] JsonObject of_operator(JsonObject row, const std::string& name) const;
  [[nodiscard]] JsonObject of_shape(JsonObject row, const std::string& name, const std::string& shapes) const;
  [[nodiscard]] JsonObject of_line(JsonObject row, const std::string& source) const;

 private:
  const Roofline& roofline_;
};

// With no exponent, so that a reader takes it for an integer.
std::string whole_number(double number);

// Cuts lists to a number of rows, and keeps count of what it leaves out.
class RowLimit {
 public:
  explicit RowLimit(std::optional<std::size_t> most) : most_(most) {}

  [[nodiscard]] bool is_set() const { return most_.has_value(); }
  template <class Row>
  std::span<const Row> first(std::string_view list, const std::vector<Row>& rows) {
    const std::size_t shown = std::min(rows.size(), most_.value_or(rows.size()));
    if (shown < rows.size()) left_out_[list] += rows.size() - shown;
    return std::span(rows).first(shown);
  }
  [[nodiscard]] JsonObject left_out() const;

 private:
  std::optional<std::size_t> most_;
  std::map<std::string_view, std::size_t> left_out_;
};

void add_model(JsonObject& report, const Summary& summary, RowLimit& limit);

}  // namespace kerntap::analysis
