// Which changes fail a build. docs/ci-gate.md states the rules.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "analysis/compare/changes.hpp"

namespace kerntap::analysis {

// Throws Error unless the run is whole and holds something.
void require_sound(const Summary& run);

// Only what the gate judges. This is what a baseline stores.
Profile gated(Profile profile);

// A warning for each main kernel that the baseline times too loosely to be sure of a 20% slowdown.
std::vector<std::string> loose_kernels(const Profile& baseline);

struct GateOptions {
  Thresholds thresholds;
  bool counts_only = false;
  std::function<bool(const std::string& name)> wanted;
};

struct Verdict {
  struct Check {
    std::string name;
    std::vector<std::string> failures{};
    std::string skipped{};  // why, if it was not made
  };

  std::vector<Check> checks;
  std::vector<std::string> notes;  // changes that fail nothing
  std::string error;               // why nothing could be judged

  [[nodiscard]] std::size_t failures() const;
  [[nodiscard]] std::string headline() const;
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string markdown() const;
  [[nodiscard]] std::string junit() const;
  [[nodiscard]] std::string json() const;
};

// Throws Error if the two cannot be compared.
Verdict judge(Profile baseline, Profile current, const GateOptions& options);

}  // namespace kerntap::analysis
