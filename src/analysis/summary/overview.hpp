#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "trace/event.hpp"

namespace kerntap::analysis {

// The costliest kernels and ranges, and the steps, for a run's closing lines. It can be fed one trace after
// another, of any size, and its memory is bounded.
class Overview : public trace::Sink {
 public:
  struct Row {
    std::string name;
    std::uint64_t count = 0;
    std::int64_t total_ns = 0;
  };

  class Table {
   public:
    void add(const trace::Event& event);
    [[nodiscard]] std::vector<Row> largest(std::size_t count) const;
    // If so, there were too many names, and the figures are lower bounds.
    [[nodiscard]] bool is_pruned() const { return is_pruned_; }

   private:
    Row& row_for(std::string_view name);

    std::unordered_map<std::size_t, Row> rows_;  // by the hash of the whole name
    bool is_pruned_ = false;
    Row* latest_ = nullptr;
  };

  void event(const trace::Event& event) override;

  Table kernels;
  Table ranges;
  Row steps;  // without a process's first
};

}  // namespace kerntap::analysis
