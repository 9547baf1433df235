// What the machine did to two runs' times, as told by the work that both have in common.
// Every move, shift and bar here is the logarithm of a ratio of times.
#pragma once

#include <vector>

#include "analysis/compare/profile.hpp"

namespace kerntap::analysis {

struct Allowance {
  double shift = 0;  // how everything else moved
  double bar = 0;    // how far from that noise alone may take one time
};

// A kernel or an operator that ran as often in both runs.
struct Witness {
  MetricKey key;
  double move = 0;
  double launch_variance = 0;  // of the move, if each launch had a variance of one
  double own_noise = 0;
};

// The standard error of a move, from the scatter of the metric's own steps and runs.
double own_noise(const Metric& before, const Metric& after, std::size_t runs_after);

class Conditions {
 public:
  Conditions() = default;  // knows of no noise and no shift
  Conditions(const Profile& before, const Profile& after);

  // `chance` is that of a false alarm. A time is never its own witness.
  [[nodiscard]] Allowance on_gpu(const MetricKey& key, double launch_variance, double chance) const;
  [[nodiscard]] Allowance on_host(const MetricKey& key, double chance) const;

  // Of all witnesses together. The bar is that of the shift itself.
  [[nodiscard]] Allowance whole_gpu(double chance) const;
  [[nodiscard]] Allowance whole_host(double chance) const;

  // Whether the other kernels' moves scatter no more than their own noise predicts.
  [[nodiscard]] bool is_gpu_calm(const MetricKey& key) const;
  // How much longer than usual the host's work took in its disturbed steps, in the busier of the runs.
  [[nodiscard]] double stalls() const { return stalls_; }
  // How many kernels kept their time while many others slowed, which no machine explains. Else zero.
  [[nodiscard]] std::size_t unmoved() const { return unmoved_; }

 private:
  std::vector<Witness> gpu_;
  std::vector<Witness> host_;
  std::size_t unmoved_ = 0;
  double stalls_ = 0;
  Allowance gpu_wait_;  // with a bar of one standard error
};

}  // namespace kerntap::analysis
