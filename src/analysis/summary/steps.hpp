// What each step took, and what a usual one takes.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "analysis/model/roofline.hpp"
#include "analysis/summary/waits.hpp"
#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {

struct StepUsage {
  std::int64_t number = 0;
  std::optional<int> rank{};
  bool is_first = false;  // of its process
  std::int64_t duration_ns = 0;
  std::int64_t gpu_ns = 0;
  std::uint64_t kernels = 0;
  std::uint64_t syncs = 0;
  std::optional<StepArithmetic> arithmetic{};  // in a trace with shapes

  void merge(const StepUsage& other);
};

struct Steps {
  std::vector<StepUsage> each;
  // In a trace that has steps:
  StepUsage start_up;
  StepUsage rest;  // what lies in no step

  void merge(const Steps& other);
};

struct StepTimes {
  std::size_t count = 0;
  std::int64_t mean_ns = 0;
  std::int64_t median_ns = 0;
  std::int64_t p95_ns = 0;  // the shortest that 95% of the steps do not exceed
};

// A process's first step counts only if there is no other.
std::optional<StepTimes> step_times(const std::vector<StepUsage>& steps);

class StepsVisitor final : public Visitor {
 public:
  explicit StepsVisitor(const Timeline& timeline);

  void enter(const HostVisit& visit) override;
  void gpu(const GpuWork& work) override;
  [[nodiscard]] bool wants(Omission omission) const override { return omission == Omission::Repeated; }
  Steps finish(const std::vector<Wait>& hidden_waits);

 private:
  StepUsage& at(std::int32_t step, std::int64_t time);

  const Timeline& timeline_;
  Steps steps_;
};

}  // namespace kerntap::analysis
