// Runs a process's dependencies forward again, with some of its times changed.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "analysis/path/dependencies.hpp"

namespace kerntap::analysis {

struct Rescale {
  float factor = 1;
  bool waits = true;  // false: the call no longer waits for the GPU
};

using Scenario = std::function<Rescale(const Label&)>;

struct Gain {
  std::int64_t ns = 0;
  std::int64_t in_first_stage_ns = 0;
};

// The time that each scenario takes off the stages, which is negative if it adds time. Work that it leaves
// queued on the GPU at the end counts as time.
std::vector<Gain> savings_of(std::span<const Scenario> scenarios, Dependencies& graph, const Labels& labels);

}  // namespace kerntap::analysis
