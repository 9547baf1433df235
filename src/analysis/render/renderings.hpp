// A summary in the three forms of `kerntap report`.
#pragma once

#include <string>
#include <vector>

#include "analysis/render/source_files.hpp"
#include "analysis/render/terminal.hpp"
#include "analysis/summary/summary.hpp"

namespace kerntap::analysis {

// Stands in place of a source line in the row for the rest.
inline constexpr std::string_view kNoLine = "(the rest, with no source line)";

std::string text_report(const Summary& summary, std::size_t rows, const Terminal& terminal);
// With `most_rows`, long lists are cut, and steps are left out.
std::string json_report(const Summary& summary, const std::vector<std::string>& warnings,
                        std::optional<std::size_t> most_rows = {});
// One page that needs no network. The summary must have been made with its flame graph and its excerpts.
std::string html_report(const Summary& summary, const std::vector<std::string>& warnings,
                        const std::vector<SourceFile>& sources = {});

}  // namespace kerntap::analysis
