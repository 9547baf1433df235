// The user's code, around the lines that a summary names.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "analysis/summary/summary.hpp"

namespace kerntap::analysis {

struct SourceFile {
  struct Line {
    std::string text{};
    std::int64_t gpu_ns = 0;
    std::int64_t host_ns = 0;
    std::int64_t path_ns = 0;
  };

  std::string path;  // as the trace has it
  std::map<std::size_t, Line> lines{};
  bool is_newer = false;  // than the trace, so that its lines may have moved
};

// The costliest first. A trace may come from a stranger, and a page goes to others. So this reads only
// regular files of a bounded size that have the suffix of source code, and keeps only the lines near those
// named.
std::vector<SourceFile> read_sources(const Summary& summary);

}  // namespace kerntap::analysis
