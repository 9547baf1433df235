// Which spans are a process's steps, where its start-up ends, and what is left out at its start.
#include <algorithm>

#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {

void Timeline::settle_steps() {
  std::vector<StepSpan>& steps = process_->steps;
  // A script with a profiler of its own marks each iteration a second time.
  has_own_steps_ = !asked_.step_name && std::ranges::any_of(steps, &StepSpan::by_kerntap);
  if (has_own_steps_) std::erase_if(steps, [](const StepSpan& step) { return !step.by_kerntap; });
  std::ranges::sort(steps, {}, [](const StepSpan& step) { return std::pair(step.start, -step.end); });
  const auto is_same_iteration = [&](const StepSpan& outer, const StepSpan& inner) {
    return asked_.step_name
               ? inner.end <= outer.end && row_facts_[inner.row].thread == row_facts_[outer.row].thread
               : inner.start < outer.end && inner.number == outer.number;
  };
  std::vector<StepSpan> distinct;
  for (const StepSpan& step : steps) {
    if (distinct.empty() || !is_same_iteration(distinct.back(), step)) distinct.push_back(step);
  }
  steps = std::move(distinct);
  if (asked_.step_name) {
    for (std::int64_t number = 0; StepSpan& step : steps) step.number = number++;
  }
  if (has_own_steps_ && steps.front().number == 0) find_start_up();

  if (const auto& counted = asked_.already_counted) {
    process_->cut_ns = counted->unix_ns - info_.base_ns;
    process_->omission = Omission::Repeated;
    std::erase_if(steps, [&](const StepSpan& step) {
      return has_own_steps_ ? step.number <= counted->step : step.end <= process_->cut_ns;
    });
  } else if (const std::size_t skipped = std::min(asked_.skipped_steps, steps.size()); skipped != 0) {
    process_->cut_ns = skipped < steps.size() ? steps[skipped].start : steps.back().end;
    process_->omission = Omission::WarmUp;
    steps.erase(steps.begin(), steps.begin() + static_cast<std::ptrdiff_t>(skipped));
  }
}

// A recording knows only where a step ends, so step 0 begins with the process. Its loop begins with the first
// line, or without stacks the first name, that later steps have too.
void Timeline::find_start_up() {
  StepSpan& first = process_->steps.front();
  first.is_first = true;
  std::int64_t loop_start = first.end;
  for (const bool must_recur : {true, false}) {
    for (const std::vector<Extent>* table : {&lines_met_, &names_met_}) {
      if (loop_start != first.end) break;
      for (const Extent& met : *table) {
        if (!must_recur || met.last_ns >= first.end) loop_start = std::min(loop_start, met.first_ns);
      }
    }
  }
  if (loop_start != first.end) first.start_up_ns = std::max<std::int64_t>(loop_start - first.start, 0);
}

std::int32_t Timeline::step_at(std::int64_t time) const {
  const auto after = std::ranges::upper_bound(steps(), time, {}, &StepSpan::start);
  // torch.profiler always has a step open, whatever their spans say.
  const bool gapless = !info_.own && !asked_.step_name;
  if (after == steps().begin() || (!gapless && time >= std::prev(after)->end)) return kNoStep;
  return static_cast<std::int32_t>(after - steps().begin() - 1);
}

}  // namespace kerntap::analysis
