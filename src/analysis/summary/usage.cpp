#include "analysis/summary/usage.hpp"

#include <algorithm>

namespace kerntap::analysis {
namespace {

// HolisticTraceAnalysis's bound on the gap between two kernels that were both queued.
constexpr std::int64_t kKernelToKernelNs = 30'000;

}  // namespace

std::optional<double> Usage::overlap_percent() const {
  if (communication_ns == 0) return {};
  return 100.0 * static_cast<double>(communication_ns - exposed_communication_ns) /
         static_cast<double>(communication_ns);
}

UsageVisitor::UsageVisitor(const Timeline& timeline)
    : timeline_(timeline), stream_ends_(timeline.streams().size()) {
  for (const auto& [device, stream] : timeline.streams()) usage_.streams.push_back({device, stream});
  for (const StepSpan& step : timeline.steps()) usage_.steps.push_back({step.number, step.end - step.start});
}

void UsageVisitor::enter(const HostVisit& visit) {
  if (visit.step != kNoStep && visit.span.is_call() && blocks(timeline_.meaning(visit.span.name).call)) {
    ++usage_.steps[visit.step].syncs;
  }
}

void UsageVisitor::gpu(const GpuWork& work) {
  const bool is_kernel = work.category == trace::Category::Kernel;
  if (work.launch.step != kNoStep) {
    usage_.steps[work.launch.step].gpu_ns += work.duration;
    usage_.steps[work.launch.step].kernels += is_kernel ? 1 : 0;
  }
  if (!work.timed) return;
  if (!now_) active_until_.fill(now_.emplace(work.start));
  advance(work.start);
  const Class kind = !is_kernel ? Copy : timeline_.meaning(work.name).communication ? Communication : Compute;
  active_until_[kind] = std::max(active_until_[kind], work.end());
  if (work.skewed) ++usage_.skewed_work;
  if (work.launch.correlation != 0 && !work.skewed) {
    usage_.launch_delay.add(std::max<std::int64_t>(work.start - work.launch.end, 0), true);
  }
  add_to_stream(work);
}

// Work comes by start, so each class is active from now until its latest end, with no gap.
void UsageVisitor::advance(std::int64_t time) {
  const std::int64_t now = now_.value_or(time);
  const auto active = [&](Class kind) { return std::clamp(active_until_[kind], now, time) - now; };
  usage_.span_ns += time - now;
  usage_.busy_ns += std::max({active(Compute), active(Communication), active(Copy)});
  usage_.compute_ns += active(Compute);
  usage_.communication_ns += active(Communication);
  usage_.copy_ns += active(Copy);
  usage_.exposed_communication_ns += std::max<std::int64_t>(active(Communication) - active(Compute), 0);
  now_ = time;
}

void UsageVisitor::add_to_stream(const GpuWork& work) {
  StreamUsage& stream = usage_.streams[work.stream];
  const std::int64_t previous_end = stream_ends_[work.stream].value_or(work.start);
  if (const std::int64_t gap = work.start - previous_end; gap > 0) {
    const bool host_was_late = work.launch.correlation != 0 && work.launch.start > previous_end;
    (host_was_late             ? stream.host_wait_ns
     : gap < kKernelToKernelNs ? stream.kernel_wait_ns
                               : stream.other_wait_ns) += gap;
  }
  stream.busy_ns += std::max<std::int64_t>(work.end() - std::max(work.start, previous_end), 0);
  stream_ends_[work.stream] = std::max(previous_end, work.end());
}

Usage UsageVisitor::finish() {
  advance(std::ranges::max(active_until_));
  std::ranges::sort(usage_.streams, {},
                    [](const StreamUsage& row) { return std::pair(row.device, row.stream); });
  return std::move(usage_);
}

}  // namespace kerntap::analysis
