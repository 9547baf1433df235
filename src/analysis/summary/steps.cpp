#include "analysis/summary/steps.hpp"

#include <algorithm>
#include <numeric>

namespace kerntap::analysis {

void StepUsage::merge(const StepUsage& other) {
  duration_ns += other.duration_ns;
  gpu_ns += other.gpu_ns;
  kernels += other.kernels;
  syncs += other.syncs;
}

void Steps::merge(const Steps& other) {
  each.insert(each.end(), other.each.begin(), other.each.end());
  start_up.merge(other.start_up);
  rest.merge(other.rest);
}

std::optional<StepTimes> step_times(const std::vector<StepUsage>& steps) {
  const bool only_first = std::ranges::all_of(steps, &StepUsage::is_first);
  std::vector<std::int64_t> times;
  for (const StepUsage& step : steps) {
    if (only_first || !step.is_first) times.push_back(step.duration_ns);
  }
  if (times.empty()) return {};
  std::ranges::sort(times);
  const std::size_t count = times.size();
  return StepTimes{count, std::reduce(times.begin(), times.end()) / std::ssize(times),
                   std::midpoint(times[(count - 1) / 2], times[count / 2]),
                   times[(95 * count + 99) / 100 - 1]};
}

StepsVisitor::StepsVisitor(const Timeline& timeline) : timeline_(timeline) {
  auto [now, end] = timeline.window();
  for (const StepSpan& step : timeline.steps()) {
    steps_.each.push_back(
        {step.number, timeline.rank(), step.is_first, step.end - step.start - step.start_up_ns});
    steps_.start_up.duration_ns += step.start_up_ns;
    steps_.rest.duration_ns += std::max<std::int64_t>(step.start - now, 0);
    now = std::max(now, step.end);
  }
  steps_.rest.duration_ns += std::max<std::int64_t>(end - now, 0);
}

StepUsage& StepsVisitor::at(std::int32_t step, std::int64_t time) {
  if (step == kNoStep) return steps_.rest;
  return timeline_.is_start_up(step, time) ? steps_.start_up : steps_.each[step];
}

void StepsVisitor::enter(const HostVisit& visit) {
  const HostSpan& span = visit.span;
  if (!span.is_call() || !blocks(timeline_.meaning(span.name).call)) return;
  if (visit.step != kNoStep || span.start >= timeline_.window().first) ++at(visit.step, span.start).syncs;
}

void StepsVisitor::gpu(const GpuWork& work) {
  const Launch& launch = work.launch;
  if (launch.step == kNoStep && launch.omission != Omission::None) return;
  StepUsage& step = at(launch.step, launch.correlation != 0 ? launch.start : work.start);
  step.gpu_ns += work.duration;
  step.kernels += work.category == trace::Category::Kernel ? 1 : 0;
}

Steps StepsVisitor::finish(const std::vector<Wait>& hidden_waits) {
  if (steps_.each.empty()) return {};
  for (const Wait& wait : hidden_waits) ++at(wait.step, wait.start).syncs;
  return std::move(steps_);
}

}  // namespace kerntap::analysis
