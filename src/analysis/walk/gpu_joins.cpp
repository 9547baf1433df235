// Joins GPU work, and the records of syncs, to the calls that made them.
#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {

GpuSync Timeline::joined(const RecordedSync& sync, const Launch& call) const {
  const auto index_of = [&](std::int64_t stream) -> std::optional<std::uint32_t> {
    const auto found = streams_.indices.find({sync.stream.pid, sync.stream.device, stream});
    return found == streams_.indices.end() ? std::nullopt : std::optional(found->second);
  };
  return {call, index_of(sync.stream.stream), index_of(sync.event_stream), sync.event_record};
}

void Timeline::walk_gpu(Sorter<Launch>& launches, std::span<Visitor* const> visitors, Follower* follower) {
  Sorter<GpuWork> by_time;
  const Launch* launch = launches.next();
  const std::uint64_t first_correlation = launch == nullptr ? 0 : launch->correlation;
  const RecordedSync* sync = follower != nullptr ? process_->syncs.next() : nullptr;
  const auto next_launch = [&] {
    for (; sync != nullptr && sync->correlation <= launch->correlation; sync = process_->syncs.next()) {
      if (sync->correlation == launch->correlation) follower->gpu_sync(joined(*sync, *launch));
    }
    launch = launches.next();
  };
  while (const ByCorrelation* next = process_->gpu.next()) {
    GpuWork work = next->work;
    const std::uint64_t correlation = work.launch.correlation;
    const trace::FrameId frame = work.launch.frame;
    while (launch != nullptr && launch->correlation < correlation) next_launch();
    if (launch != nullptr && launch->correlation == correlation) {
      work.launch = *launch;
    } else {
      const bool before_trace = correlation != 0 && correlation < first_correlation;
      work.launch = {
          .step = before_trace ? kNoStep : step_at(work.start),
          .before_trace = before_trace,
          .omission = before_trace || work.start < process_->cut_ns ? process_->omission : Omission::None};
    }
    if (frame != 0) work.launch.frame = frame;
    if (work.source != 0) work.launch.site = site_from_stack(work.source, work.launch.frame);
    work.has_captured_module = work.module != 0;
    work.module = work.has_captured_module ? modules_.place(work.module) : scopes_[work.launch.scope].module;
    by_time.add(work);
  }
  while (launch != nullptr && sync != nullptr) next_launch();
  while (const GpuWork* work = by_time.next()) {
    for (Visitor* visitor : visitors) {
      if (is_shown(work->launch.omission, *visitor)) visitor->gpu(*work);
    }
  }
}

}  // namespace kerntap::analysis
