// Peaks and leaks in a profile, and how they differ between two.
#pragma once

#include <vector>

#include "analysis/compare/changes.hpp"

namespace kerntap::analysis {

// The keys' measures are Peak and Leak, and their names the pools'. Empty unless both have memory.
std::vector<Change> find_memory_changes(const Profile& before, const Profile& after, double threshold);

}  // namespace kerntap::analysis
