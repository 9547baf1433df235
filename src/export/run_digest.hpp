// What the exporter has learnt of a run from the traces that it wrote.
#pragma once

#include <optional>
#include <string>

#include "analysis/summary/overview.hpp"
#include "analysis/summary/summary.hpp"

namespace kerntap::exporting {

class RunDigest {
 public:
  // With `accumulate` the kernels and ranges are those of all cycles. The rest is always the last cycle's.
  explicit RunDigest(bool accumulate) : accumulate_(accumulate) {}

  // False for an earlier cycle, whose trace adds nothing.
  bool turn_to(std::uint32_t cycle);
  trace::Sink& sink() { return *overview_; }
  // None if the trace was too large to be summarised in passing.
  void add(std::optional<analysis::Summary> summary);

  // Empty unless the job has hung.
  [[nodiscard]] std::string verdict() const;
  [[nodiscard]] bool has_all_ranks() const {
    return std::ssize(summary_.standstills.by_process) >= world_size_;
  }
  [[nodiscard]] std::string closing_lines(std::size_t columns) const;

 private:
  bool accumulate_;
  std::uint32_t cycle_ = 0;
  std::optional<analysis::Overview> overview_{std::in_place};
  analysis::Summary summary_;
  int world_size_ = 0;
  bool is_partial_ = false;
};

}  // namespace kerntap::exporting
