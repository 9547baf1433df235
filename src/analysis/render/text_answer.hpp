// What a report, and a run's closing lines, lead with: the step's time, where it went, and what to fix.
#pragma once

#include <string>

#include "analysis/render/terminal.hpp"
#include "analysis/summary/summary.hpp"

namespace kerntap::analysis {

// With up to `rows` findings and parts of the path.
std::string text_answer(const Summary& summary, std::size_t rows, const Terminal& terminal);
// The same in a few lines.
std::string brief_answer(const Summary& summary, const Terminal& terminal);

}  // namespace kerntap::analysis
