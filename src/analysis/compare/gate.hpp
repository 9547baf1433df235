// Which changes fail a build. docs/ci-gate.md states the rules.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "analysis/compare/regressions.hpp"

namespace kerntap::analysis {

// Throws Error unless the run is whole and holds something.
void require_sound(const Summary& run);

// Only what the gate judges. This is what a baseline stores.
Profile gated(Profile profile);

// Warnings for a busy host, and for each main kernel that is timed too loosely to be sure of a 20% slowdown.
std::vector<std::string> loose_times(const Profile& baseline);

struct GateOptions {
  Thresholds thresholds;
  bool counts_only = false;
  std::function<bool(const std::string& name)> wanted;
  std::optional<double> overall_threshold{};  // the least slowdown of everything alike that fails
};

struct Verdict {
  static constexpr std::string_view kMarkdownStart = "## kerntap check: ";

  struct Check {
    std::string name;
    std::vector<std::string> failures{};
    std::string skipped{};  // why, if it was not made
  };

  std::vector<Check> checks;
  std::vector<Regression> regressions;  // the checks' failures again, by line
  std::vector<std::string> doubts;      // what the machine kept from being judged, and what to do about it
  std::vector<std::string> notes;       // changes that fail nothing
  bool slower_all_over = false;
  bool too_noisy = false;
  std::string error;  // why nothing could be judged

  [[nodiscard]] std::string headline() const;
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string markdown() const;
  [[nodiscard]] std::string junit() const;
  [[nodiscard]] std::string json() const;
};

// Throws Error if the two cannot be compared.
Verdict judge(Profile baseline, Profile current, const GateOptions& options);

}  // namespace kerntap::analysis
