// What differs between two profiles, beyond noise.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "analysis/compare/time_judge.hpp"

namespace kerntap::analysis {

enum class Direction : std::uint8_t { Added, More, Slower, Removed, Fewer, Faster };

struct Change {
  MetricKey key;
  Direction direction = Direction::Added;
  Metric before;
  Metric after;
  std::vector<std::string> sources;  // the lines that account for it
  std::string message;               // such as "cudaStreamSynchronize: 0 to 64 per step, new at model.py:88"

  [[nodiscard]] bool is_of_time() const {
    return direction == Direction::Slower || direction == Direction::Faster;
  }
  [[nodiscard]] bool is_worse() const { return direction <= Direction::Slower; }
};

std::string_view direction_name(Direction direction);
std::string_view measure_name(Measure measure);

// Whether a count grew. With another number of units, a warm-up step alone must not say so.
bool count_rose(const Counts& before, const Counts& after, bool same_units, double threshold);
bool same_units(const Profile& before, const Profile& after, Unit unit);

// The worse ones first, and among them the largest in time.
std::vector<Change> find_changes(const Profile& before, const Profile& after, double count_threshold,
                                 const TimeJudge& times);

std::string changes_text(const std::vector<Change>& changes, std::size_t rows);
std::string changes_json(const std::vector<Change>& changes, const std::vector<std::string>& warnings);

}  // namespace kerntap::analysis
