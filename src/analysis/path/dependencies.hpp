// Which slice had to wait for which. Each node points only at earlier ones, so no times can make a loop.
#pragma once

#include <vector>

#include "analysis/path/slices.hpp"
#include "support/spill_table.hpp"

namespace kerntap::analysis {

using NodeId = std::uint32_t;  // 0: none

struct Node {
  enum class Kind : std::uint8_t {
    Plain,
    AwaitsCritical,  // `critical` is GPU work, and `other` is the thread's own past
    AwaitsOther,     // the reverse
    Paced,           // `other` is the last wait for a batch, and workers deliver at a steady rate
  };

  std::int64_t start = 0;
  std::int64_t end = 0;
  std::int64_t lead_ns = 0;   // from the end of `critical` to the start
  std::int64_t slack_ns = 0;  // how much later `other` could have ended
  NodeId critical = 0;        // the predecessor that finished last
  NodeId other = 0;
  LabelId label = 0;
  LabelId lead_label = 0;
  Kind kind = Kind::Plain;
};

// A step, or all of a trace that has none.
struct Stage {
  std::int64_t start = 0;
  std::int64_t end = 0;
  NodeId first = 0;  // those that its thread was in at these times
  NodeId last = 0;
  NodeId final = 0;  // that thread's last in the trace
  std::uint32_t thread = 0;
};

struct Dependencies {
  SpillTable<Node> nodes{scratch_folder()};
  NodeId size = 1;
  std::vector<Stage> stages;
  NodeId gpu_done = 0;  // ends with the last GPU work that a step launched
  std::uint64_t contradictions = 0;
};

Dependencies find_dependencies(const Timeline& timeline, Slicer& slicer, Labels& labels);

}  // namespace kerntap::analysis
