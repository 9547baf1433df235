// Who caused a hang. It needs nothing from the process at fault, not even a trace.
#pragma once

#include <optional>

#include "analysis/summary/findings.hpp"
#include "analysis/summary/standstills.hpp"

namespace kerntap::analysis {

// None if the run has not hung.
std::optional<Finding> find_hang(const Standstills& standstills, int world_size);

}  // namespace kerntap::analysis
