// Whether a time moved by more than noise. docs/ci-gate.md states the rules.
#pragma once

#include <array>
#include <string>

#include "analysis/compare/conditions.hpp"

namespace kerntap::analysis {

struct Thresholds {
  double count = 0;  // the least relative change that matters
  double gpu_time = 0.10;
  double host_time = 0.25;
  double memory = 0.02;
};

enum class Side : std::uint8_t { Gpu, Host };

class TimeJudge {
 public:
  // With `excuse_shift`, a time must also have moved against everything else.
  TimeJudge(const Profile& before, const Profile& after, const Thresholds& thresholds, Conditions conditions,
            bool excuse_shift);

  [[nodiscard]] bool moved(const MetricKey& key, const Metric& before, const Metric& after) const;
  // Then the time follows from the count, which is judged by its own rules.
  [[nodiscard]] bool is_only_more_of_it(const MetricKey& key, const Metric& before,
                                        const Metric& after) const;
  [[nodiscard]] Side side_of(const MetricKey& key) const;
  [[nodiscard]] double threshold(Side side) const;

  // The relative change that all of a side's times share, if it is beyond noise. Else zero.
  [[nodiscard]] double overall_change(Side side) const;
  // Says how everything moved, and what that looks like. Empty if it stayed within the threshold.
  [[nodiscard]] std::string describe_overall(Side side) const;
  // Says so if the noise would hide even a large slowdown of the side's longest time. Else empty.
  [[nodiscard]] std::string describe_noise(Side side) const;

 private:
  struct Sizes {
    double gpu_ns = 0;
    double squared_gpu_ns = 0;
    double host_ns = 0;
  };

  [[nodiscard]] const Sizes& sizes(Unit unit) const { return sizes_[static_cast<std::size_t>(unit)]; }
  [[nodiscard]] double weight(const MetricKey& key, const Metric& before) const;
  [[nodiscard]] double gpu_chance(const MetricKey& key, const Metric& before) const;
  [[nodiscard]] Allowance allowance(const MetricKey& key, const Metric& before, const Metric& after) const;

  const Profile& before_;
  const Profile& after_;
  Thresholds thresholds_;
  Conditions conditions_;
  bool excuse_shift_;
  std::array<Sizes, 2> sizes_;
};

}  // namespace kerntap::analysis
