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

// The time that each scenario takes off the stages, which is negative if it adds time. Work that it leaves
// queued on the GPU at the end counts as time.
std::vector<std::int64_t> savings_of(std::span<const Scenario> scenarios, Dependencies& graph,
                                     const Labels& labels);

}  // namespace kerntap::analysis
