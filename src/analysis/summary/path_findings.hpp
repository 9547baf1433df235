// The findings that a process's path gives, and what removing the cause of any finding would change.
#pragma once

#include <vector>

#include "analysis/path/process_path.hpp"
#include "analysis/path/rerun.hpp"
#include "analysis/summary/findings.hpp"

namespace kerntap::analysis {

// A finding's cost must be this share of the path, and this long.
inline constexpr std::int64_t kStallShare = 20;
inline constexpr std::int64_t kShortestStallNs = 5'000'000;

struct CuredFinding {
  Finding finding;
  Scenario cure;
};

// Gives each of `findings` its cure, and adds those that only the path shows.
std::vector<CuredFinding> with_cures(const std::vector<Finding>& findings, const Timeline& timeline,
                                     const Labels& labels, const ProcessPath& path);

}  // namespace kerntap::analysis
