// The pieces of data that a page holds, as JSON. The scripts in page/ read them.
#pragma once

#include <string>

#include "analysis/summary/summary.hpp"

namespace kerntap::analysis {

// The page around that data.
std::string page_with(std::string_view json);

// Of a bounded size.
std::string timeline_json(Excerpts excerpts);

struct FlameSide {
  const Flame::Paths& paths;
  double scale = 1;
};

// With two sides, for a comparison. Frames too thin to see are left to their callers.
std::string flame_json(std::string_view of, const std::vector<FlameSide>& sides);

// Where the steps went, by cause, and the words for all causes in their order.
std::string causes_json(const Path& path);

}  // namespace kerntap::analysis
