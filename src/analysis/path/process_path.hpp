// One process's critical path: from its end, back along whatever finished last.
#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "analysis/path/dependencies.hpp"

namespace kerntap::analysis {

struct Piece {
  std::size_t stage = 0;  // an index into the steps, if there are any
  std::int64_t start = 0;
  std::int64_t end = 0;
  LabelId label = 0;
};

struct ProcessPath {
  struct Time {
    std::int64_t ns = 0;
    std::int64_t in_first_step_ns = 0;
    std::uint64_t stages = 0;  // those in which it is on the path
    std::size_t latest_stage = 0;
  };

  std::int64_t total_ns = 0;
  std::int64_t first_step_ns = 0;  // of a process's first step, if the trace has later ones too
  std::vector<Time> by_label;
  std::vector<std::shared_ptr<const Course>> courses;          // of each stage, if asked for
  std::unordered_map<std::int64_t, std::int64_t> collectives;  // their time on the path, by their start
  std::vector<Piece> batch_waits;

  [[nodiscard]] std::int64_t later_ns() const { return total_ns - first_step_ns; }
  // The smallest parts are joined, so that its size is bounded.
  [[nodiscard]] Path parts(const Labels& labels, bool with_first_step) const;
};

// A course has about `stretches` stretches for each stage, or is left out if that is 0. `on_piece` gets the
// pieces from the last to the first.
ProcessPath follow_path(const Timeline& timeline, Dependencies& graph, Labels& labels, std::int64_t stretches,
                        const std::function<void(const Piece&)>& on_piece = {});

}  // namespace kerntap::analysis
