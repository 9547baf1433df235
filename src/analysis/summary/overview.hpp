#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <string>
#include <unordered_map>
#include <vector>

#include "trace/event.hpp"

namespace kerntap::analysis {

// The short table that ends a run. It can be fed one trace after another, and its memory is bounded.
class Overview : public trace::Sink {
 public:
  void event(const trace::Event& event) override;
  void print(std::FILE* out) const;

 private:
  struct Row {
    std::string name;
    std::uint64_t count = 0;
    std::uint64_t timed = 0;
    std::int64_t total_ns = 0;
  };

  struct Table {
    std::unordered_map<std::size_t, Row> rows;  // by the hash of the whole name
    bool pruned = false;
    Row* latest = nullptr;

    Row& row_for(std::string_view name);
    void add(const trace::Event& event);
    [[nodiscard]] std::vector<std::size_t> largest(std::size_t count) const;
  };

  std::array<Table, 5> tables_;
};

}  // namespace kerntap::analysis
