// A profile as a file to commit: one metric a line, in a fixed order. See docs/ci-gate.md.
#pragma once

#include <filesystem>
#include <string>

#include "analysis/compare/profile.hpp"

namespace kerntap::analysis {

std::string baseline_text(const Profile& profile);
Profile read_baseline(const std::filesystem::path& path);
// Throws Error unless the file is a baseline of some version, even a damaged one: a slip of the hand must
// not replace a trace or a source file.
void require_baseline(const std::filesystem::path& path);

}  // namespace kerntap::analysis
