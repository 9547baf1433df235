// Whether what a line holds at the ends of steps keeps growing. docs/memory.md states the rule.
#pragma once

#include <cstdint>
#include <span>

namespace kerntap::analysis {

struct Level {
  std::int64_t step = 0;
  std::int64_t bytes = 0;
  std::int64_t blocks = 0;
};

// The levels that show it, which end with the last. Empty if it does not grow.
std::span<const Level> growing_part(std::span<const Level> levels);

}  // namespace kerntap::analysis
