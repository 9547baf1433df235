#include "analysis/summary/findings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::uint64_t kLoopTurns = 8;
constexpr std::int64_t kLargeCopyBytes = 1 << 20;
constexpr std::uint64_t kStretchKernels = 32;
constexpr int kFedKernelsInStretch = 3;
constexpr std::int64_t kLongestLaunchGapNs = 1'000'000;
constexpr std::int64_t kNoticeableNs = 1'000'000;

struct Wording {
  std::string_view kind;
  std::string_view message;
  std::string_view remedy;
};

// In the order of Fault.
constexpr std::array<Wording, 19> kWordings = {{
    {"sync_in_loop", "{subject} is called {count} times in a loop, and blocks the host for {cost}",
     "Keep results on the GPU and wait once, after the loop. In PyTorch, look for .item(), .cpu() and "
     "conditions on tensors."},
    {"pageable_copy", "{subject} moves {bytes} through pageable memory, in {cost}",
     "Copy from pinned memory (cudaMallocHost, or pin_memory=True), which is faster and can overlap "
     "kernels."},
    {"allocation_in_loop", "{subject} is called {count} times in a loop, and takes {cost}",
     "Allocate once before the loop, or from a pool with cudaMallocAsync."},
    {"launch_bound", "The GPU is launch-bound: it waits {cost} for the host to launch {count} short kernels",
     "Launch fewer, larger kernels: use a CUDA graph, torch.compile or a larger batch."},
    {"exposed_communication",
     "Communication runs for {cost} with no compute beside it, most of all {subject}",
     "Start collectives earlier and asynchronously, tune the bucket size, or send less."},
    {"data_wait", "The program waits {cost} for its DataLoader",
     "Raise num_workers and prefetch_factor, or make each sample cheaper to load."},
    {"gc_pause", "Python's garbage collector stops the program for {cost}",
     "Call gc.freeze() after set-up, raise gc.set_threshold(), or collect at the same step on every rank."},
    {"recompile", "torch.compile compiles {subject} again {times}, which takes {cost} of this trace",
     "Run with TORCH_LOGS=recompiles to see which guard fails. Mark changing sizes with "
     "torch._dynamo.mark_dynamic."},
    {"straggler", "{subject}; the other ranks wait {cost} for it in all",
     "Speed up or share out what that rank does. Look for uneven input, work that only one rank has, or a "
     "slow host or GPU."},
    {"host_stall", "{subject} for {cost}, outside any operator or CUDA call",
     "Move this work out of the loop, to another thread or process, or do it less often."},
    {"host_bound", "The GPU waits for the host, which spends {cost} in {subject}",
     "Give the host less to do for each kernel: use a CUDA graph, torch.compile or a larger batch."},
    {"late_start", "{subject} starts long after its launch, and the program waits {cost} for that",
     "The trace does not hold what it waited for: look for work that was queued before recording began, an "
     "event from "
     "another process, or a program that shares the GPU."},
    {"hang", "{subject}",
     "Look at that line first. Ranks must call the same collectives, in the same order and with the same "
     "sizes."},
    {"odd_layer", "{subject} takes {cost} longer than its usual peer",
     "Compare its sizes, types and options with those of the other layers. The module tree shows which of "
     "its "
     "parts takes the time."},
    {"fp32_products", "Matrix products and convolutions run in fp32 for {cost}, without the tensor cores",
     "Use torch.autocast with bfloat16 or float16. From the A100 on, "
     "torch.set_float32_matmul_precision('high') "
     "allows TF32."},
    {"unaligned_sizes", "Matrix products with the unaligned size {subject} take {cost}",
     "Pad that size, such as a vocabulary's, to a multiple of 64. Fast kernels need rows of whole 16 bytes."},
    {"far_from_bound",
     "{subject} takes {cost}, far longer than the GPU needs for its arithmetic and its bytes",
     "Look for inputs that are not contiguous or too thin to fill the GPU, or let torch.compile fuse it."},
    {"leak", "{subject} memory grows by {bytes} with each step",
     "Find what keeps these blocks alive: often a list or a running total of tensors. Keep .item() or a copy "
     "on "
     "the CPU instead, and .detach() what needs no gradient."},
    {"out_of_memory", "{subject} ran out of memory when asked for {bytes}",
     "Shrink the largest holders, with a smaller batch, checkpointing or a narrower type. If far more is "
     "reserved "
     "than allocated, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."},
}};

const Wording& wording(Fault fault) { return kWordings[static_cast<std::size_t>(fault)]; }

// Such a fault is spread over many lines. It makes one finding, at the line that costs most.
bool is_spread(Fault fault) {
  return fault == Fault::LaunchBound || fault == Fault::ExposedCommunication || fault == Fault::DataWait ||
         fault == Fault::GcPause || fault == Fault::HostBound || fault == Fault::Fp32Products;
}

bool matters(const Finding& finding, std::int64_t gpu_span_ns, std::int64_t wall_ns) {
  switch (finding.fault) {
    case Fault::PageableCopy:
      return finding.bytes >= kLargeCopyBytes;
    case Fault::LaunchBound:
      return finding.cost_ns > gpu_span_ns / 50;
    case Fault::ExposedCommunication:
      return finding.cost_ns > gpu_span_ns / 20;
    case Fault::DataWait:
      return finding.cost_ns > std::max(wall_ns / 10, kNoticeableNs);
    case Fault::GcPause:
      return finding.cost_ns > std::max(wall_ns / 50, kNoticeableNs);
    default:
      return true;
  }
}

}  // namespace

std::string_view Finding::kind() const { return wording(fault).kind; }

std::string_view Finding::remedy() const { return wording(fault).remedy; }

std::string Finding::message() const {
  return fmt::format(fmt::runtime(wording(fault).message), fmt::arg("subject", subject),
                     fmt::arg("count", count), fmt::arg("times", counted(count, "time")),
                     fmt::arg("bytes", readable_size(static_cast<double>(bytes))),
                     fmt::arg("cost", readable_time(static_cast<double>(cost_ns)))) +
         (detail.empty() ? "" : ". " + detail);
}

void merge_findings(std::vector<Finding>& into, const std::vector<Finding>& more) {
  using Place = std::tuple<std::string, std::string, std::string>;
  std::map<std::tuple<Fault, bool, Place>, Finding> joined;
  for (const auto* list : {&std::as_const(into), &more}) {
    for (const Finding& finding : *list) {
      const Place place =
          is_spread(finding.fault) ? Place() : Place(finding.source, finding.function, finding.subject);
      const bool is_apart = finding.is_stepless && is_from_path(finding.fault);
      const auto [entry, added] = joined.try_emplace({finding.fault, is_apart, place}, finding);
      if (added) continue;
      Finding& sum = entry->second;
      Finding part = finding;
      if (part.cost_ns >= sum.cost_ns) std::swap(part, sum);
      sum.count += part.count;
      sum.bytes += part.bytes;
      sum.cost_ns += part.cost_ns;
      // Time saved in a process with no steps makes no step shorter.
      if (sum.is_stepless && !part.is_stepless) sum.saving = {};
      if (sum.is_stepless || !part.is_stepless) sum.saving.merge(part.saving);
      sum.is_stepless &= part.is_stepless;
      if (sum.rank != part.rank) sum.rank.reset();
    }
  }
  into.clear();
  for (const auto* entry : ranked(joined, &Finding::cost_ns)) into.push_back(entry->second);
}

FindingsVisitor::Evidence& FindingsVisitor::note(Fault fault, SiteId site, TextId subject,
                                                 std::int64_t cost_ns) {
  Evidence& evidence = evidence_[{fault, site, subject}];
  ++evidence.count;
  evidence.cost_ns += cost_ns;
  return evidence;
}

void FindingsVisitor::enter(const HostVisit& visit) {
  const HostSpan& span = visit.span;
  const Meaning& meaning = timeline_.meaning(span.name);
  if (span.is_call()) {
    enter_call(visit, meaning.call);
  } else if (meaning.data_loading) {
    data_waits_.push_back({span.start, span.end(), &note(Fault::DataWait, visit.site, 0, span.duration)});
  } else if (meaning.garbage_collection) {
    note(Fault::GcPause, visit.site, 0, span.duration);
  } else if (meaning.cache_lookup) {
    lookups_[visit.thread] = span.end();
  } else if (meaning.compiled_region) {
    enter_region(visit);
  }
}

// A loop that only sets buffers up, or only drains streams, holds no work back.
void FindingsVisitor::note_in_loop(Fault fault, SiteId site, TextId call, std::int64_t cost_ns,
                                   std::uint64_t turn) {
  Evidence& evidence = note(fault, site, call, cost_ns);
  if (std::exchange(evidence.last_turn, turn) != turn || evidence.count == 1) ++evidence.repeats;
}

void FindingsVisitor::add_wait(const Wait& wait) {
  note_in_loop(Fault::SyncInLoop, wait.site, wait.call, wait.cost_ns, wait.turn);
}

void FindingsVisitor::enter_call(const HostVisit& visit, CallKind kind) {
  if (kind == CallKind::Launch || kind == CallKind::AsyncCopy || kind == CallKind::Free) ++turn_;
  if (kind == CallKind::Allocation)
    note_in_loop(Fault::AllocationInLoop, visit.site, visit.span.name, visit.span.duration, turn_);
}

// Dynamo compiles between the lookup that misses and the new region's first run. With no pause there, the
// region was compiled before the trace began.
void FindingsVisitor::enter_region(const HostVisit& visit) {
  const HostSpan& span = visit.span;
  const auto lookup = lookups_.extract(visit.thread);
  if (!regions_.insert(span.name).second || compilation_number(timeline_.text(span.name)) == 0) return;
  if (lookup && span.start - lookup.mapped() >= kNoticeableNs)
    note(Fault::Recompile, visit.site, span.detail != 0 ? span.detail : span.name,
         span.start - lookup.mapped());
}

void FindingsVisitor::gpu(const GpuWork& work) {
  if (!work.timed) return;
  const Meaning& meaning = timeline_.meaning(work.name);
  if (work.category == trace::Category::Copy && meaning.pageable) {
    note(Fault::PageableCopy, work.launch.site, work.name, work.duration).bytes += work.bytes;
  }
  if (meaning.communication) note(Fault::ExposedCommunication, work.launch.site, work.name, work.duration);
  follow_stretch(work);
  excuse_data_waits(work);
}

void FindingsVisitor::follow_stretch(const GpuWork& work) {
  Stretch& stretch = streams_[work.stream];
  const std::int64_t previous_end = stretch.end.value_or(work.start);
  const std::int64_t gap = work.start - previous_end;
  stretch.end = std::max(previous_end, work.end());
  const bool starved = work.category == trace::Category::Kernel && work.launch.correlation != 0 &&
                       work.launch.end > previous_end && !work.launch.after_sync && gap > work.duration &&
                       gap < kLongestLaunchGapNs;
  if (starved) {
    ++stretch.starved;
    stretch.fed_in_a_row = 0;
    ++stretch.by_site[work.launch.site].count;
    stretch.by_site[work.launch.site].cost_ns += gap;
  } else if (++stretch.fed_in_a_row > kFedKernelsInStretch) {
    close_stretch(stretch);
  }
}

void FindingsVisitor::close_stretch(Stretch& stretch) {
  if (stretch.starved >= kStretchKernels) {
    for (const auto& [site, part] : stretch.by_site)
      note(Fault::LaunchBound, site, 0, part.cost_ns).count += part.count - 1;
  }
  stretch = {.end = stretch.end, .by_site = {}};
}

// Loading costs nothing while the GPU still has work.
void FindingsVisitor::excuse_data_waits(const GpuWork& work) {
  const std::int64_t start = std::max(work.start, gpu_busy_until_);
  if (work.end() <= start) return;
  gpu_busy_until_ = work.end();
  while (first_open_wait_ < data_waits_.size() && data_waits_[first_open_wait_].end <= start)
    ++first_open_wait_;
  for (const DataWait& wait : std::span(data_waits_).subspan(first_open_wait_)) {
    if (wait.start >= work.end()) break;
    wait.evidence->cost_ns -=
        std::max<std::int64_t>(std::min(wait.end, work.end()) - std::max(wait.start, start), 0);
  }
}

Finding FindingsVisitor::finding(const Key& key, const Evidence& evidence) const {
  const Site& site = timeline_.site(key.site);
  std::string subject = short_name(timeline_.text(key.subject));
  // "Torch-Compiled Region: 0/1" and "0/2" are one function.
  if (key.fault == Fault::Recompile && compilation_number(subject))
    subject = subject.substr(0, subject.rfind('/'));
  return {key.fault,
          timeline_.text(site.source),
          timeline_.text(site.function),
          subject,
          evidence.count,
          evidence.bytes,
          evidence.cost_ns,
          timeline_.rank()};
}

std::vector<Finding> FindingsVisitor::finish(const Usage& usage) {
  for (Stretch& stretch : streams_) close_stretch(stretch);
  std::vector<Finding> candidates;
  for (const auto* entry : ranked(evidence_, &Evidence::cost_ns)) {
    const auto& [key, evidence] = *entry;
    const bool needs_loop = key.fault == Fault::SyncInLoop || key.fault == Fault::AllocationInLoop;
    if (!needs_loop || evidence.repeats >= kLoopTurns) candidates.push_back(finding(key, evidence));
  }
  std::vector<Finding> findings;
  merge_findings(findings, candidates);
  for (Finding& found : findings) {
    if (found.fault == Fault::ExposedCommunication) found.cost_ns = usage.exposed_communication_ns;
  }
  std::erase_if(findings,
                [&](const Finding& found) { return !matters(found, usage.span_ns, timeline_.wall_ns()); });
  return findings;
}

}  // namespace kerntap::analysis
