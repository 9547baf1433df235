// The findings about layers, arithmetic and memory.
#pragma once

#include <vector>

#include "analysis/model/layers.hpp"
#include "analysis/model/memory_pools.hpp"
#include "analysis/model/roofline.hpp"
#include "analysis/summary/findings.hpp"

namespace kerntap::analysis {

// Of one process, each with its cure.
void add_odd_layers(const Timeline& timeline, const std::vector<OddLayer>& layers,
                    std::vector<Finding>& findings);
void add_shortfalls(const Timeline& timeline, std::vector<Shortfall> shortfalls,
                    std::vector<Finding>& findings);

// Of the whole job. Running out of memory goes first, and leaks last.
void add_memory_findings(const Pools& pools, std::vector<Finding>& findings);

}  // namespace kerntap::analysis
