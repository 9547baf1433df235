// Where one trace's time went. docs/report.md defines each figure.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "analysis/summary/totals.hpp"

namespace kerntap::analysis {

struct StreamUsage {
  std::int64_t device = 0;
  std::int64_t stream = 0;
  std::int64_t busy_ns = 0;
  std::int64_t host_wait_ns = 0;
  std::int64_t kernel_wait_ns = 0;
  std::int64_t other_wait_ns = 0;
};

struct StepUsage {
  std::int64_t number = 0;
  std::int64_t duration_ns = 0;
  std::int64_t gpu_ns = 0;
  std::uint64_t kernels = 0;
  std::uint64_t syncs = 0;
};

struct Usage {
  std::int64_t span_ns = 0;
  std::int64_t busy_ns = 0;
  std::int64_t compute_ns = 0;
  std::int64_t communication_ns = 0;
  std::int64_t copy_ns = 0;
  std::int64_t exposed_communication_ns = 0;
  Stats launch_delay;
  std::uint64_t skewed_work = 0;
  std::vector<StreamUsage> streams;
  std::vector<StepUsage> steps;

  [[nodiscard]] std::int64_t idle_ns() const { return span_ns - busy_ns; }
  [[nodiscard]] std::int64_t exposed_copy_ns() const {
    return busy_ns - compute_ns - exposed_communication_ns;
  }
  [[nodiscard]] std::optional<double> overlap_percent() const;
};

class UsageVisitor final : public Visitor {
 public:
  explicit UsageVisitor(const Timeline& timeline);

  void enter(const HostVisit& visit) override;
  void gpu(const GpuWork& work) override;
  Usage finish();

 private:
  enum Class : std::uint8_t { Compute, Communication, Copy };

  void advance(std::int64_t time);
  void add_to_stream(const GpuWork& work);

  const Timeline& timeline_;
  Usage usage_;
  std::optional<std::int64_t> now_;  // all before it is accounted for
  std::array<std::int64_t, 3> active_until_{};
  std::vector<std::optional<std::int64_t>> stream_ends_;
};

}  // namespace kerntap::analysis
