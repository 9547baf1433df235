#include "analysis/summary/waits.hpp"

#include <algorithm>

namespace kerntap::analysis {
namespace {

// A call that only queues work returns well within this.
constexpr std::int64_t kSuspectNs = 50'000;
constexpr std::size_t kMostSuspectsAtOnce = 64;

}  // namespace

void WaitsVisitor::enter(const HostVisit& visit) {
  const HostSpan& span = visit.span;
  if (!span.is_call()) return;
  const CallKind kind = timeline_.meaning(span.name).call;
  LatestCall& latest = latest_[visit.thread];
  if (span.start < latest.end) return;  // a driver call inside a runtime call
  if (kind == CallKind::Launch || kind == CallKind::AsyncCopy || kind == CallKind::Free) ++turn_;
  Wait wait{span.start,       span.end(), span.duration, turn_,
            span.correlation, visit.site, span.name,     visit.step};

  // A copy and then a sync from one line, as in PyTorch's .item(), are one wait, whichever of them holds it.
  if (kind == CallKind::Sync && latest.is_copy && latest.wait.site == visit.site) {
    wait.cost_ns += latest.wait.cost_ns;
    if (latest.suspect) suspects_[*latest.suspect].is_part_of_sync = true;
  }
  latest = {span.end(), kind == CallKind::AsyncCopy, wait, {}};
  if (blocks(kind)) return on_wait_(wait);
  if (span.duration < kSuspectNs || kind == CallKind::Launch || kind == CallKind::Allocation) return;
  latest.suspect = suspects_.size();
  suspects_.push_back({wait});
}

// A call waited if it returned soon after the end of work that was queued before it, or of its own copy to
// pageable memory.
void WaitsVisitor::gpu(const GpuWork& work) {
  if (!work.timed || work.skewed) return;
  while (first_open_ < suspects_.size() && suspects_[first_open_].wait.end < work.start) ++first_open_;
  auto after =
      std::ranges::lower_bound(suspects_.begin() + static_cast<std::ptrdiff_t>(first_open_), suspects_.end(),
                               work.end(), {}, [](const Suspect& suspect) { return suspect.wait.start; });
  for (std::size_t tried = 0;
       tried < kMostSuspectsAtOnce && after - suspects_.begin() > static_cast<std::ptrdiff_t>(first_open_);
       ++tried) {
    Suspect& suspect = *--after;
    const Wait& call = suspect.wait;
    if (work.launch.correlation != 0 && work.launch.correlation == call.correlation) {
      const bool is_download = timeline_.text(work.name).find("-> Pageable") != std::string::npos;
      suspect.is_proven |=
          is_download || (work.start <= call.end && work.start - call.start > call.cost_ns / 2);
    } else if (work.launch.correlation != 0 && work.launch.start < call.start) {
      suspect.is_proven |=
          work.end() <= call.end && call.end - work.end() < std::min(call.cost_ns / 4, 4 * kSuspectNs);
    }
  }
}

std::vector<Wait> WaitsVisitor::finish() {
  std::vector<Wait> hidden;
  for (const Suspect& suspect : suspects_) {
    if (suspect.is_proven && !suspect.is_part_of_sync) on_wait_(hidden.emplace_back(suspect.wait));
  }
  return hidden;
}

}  // namespace kerntap::analysis
