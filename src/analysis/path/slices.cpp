#include "analysis/path/slices.hpp"

#include <algorithm>

namespace kerntap::analysis {
namespace {

using Kind = Slice::Kind;
using trace::ThreadState;

// A gap this long is named by what came before and after it.
constexpr std::int64_t kLongGapNs = 500'000;
// The GPU's clock and the host's may differ by this much, so work may seem to end after the wait for it.
constexpr std::int64_t kClockSlackNs = 20'000;
constexpr std::int64_t kWakingNs = 100'000;
constexpr std::size_t kMostOpenCollectives = 64;

bool is_helper(Role role) { return role == Role::Autograd || role == Role::Collectives; }

Cause cause_of(Activity activity) {
  constexpr std::array kCauses{Cause::Host,     Cause::Operator,      Cause::Data, Cause::Data,
                               Cause::CudaCall, Cause::Communication, Cause::Gc,   Cause::Compile};
  return kCauses[static_cast<std::size_t>(activity)];
}

Cause cause_of(ThreadState state) {
  constexpr std::array kCauses{Cause::Host, Cause::Running, Cause::Blocked, Cause::Gil};
  return kCauses[static_cast<std::size_t>(state)];
}

Label label_of(const HostVisit& visit, bool with_scope) {
  return {.cause = cause_of(visit.activity),
          .lane = {visit.thread},
          .name = visit.activity_name,
          .site = visit.activity_site,
          .scope = with_scope ? visit.scope : 0,
          .module = visit.module,
          .awaits_batch = visit.activity == Activity::AwaitingBatch};
}

}  // namespace

Slicer::Slicer(const Timeline& timeline, Labels& labels, bool wants_scopes)
    : timeline_(timeline),
      labels_(labels),
      wants_scopes_(wants_scopes),
      first_ns_(std::min(timeline.host_extent().first_ns, timeline.window().first)),
      threads_(timeline.row_count()) {
  for (const StepSpan& step : timeline.steps())
    thread_at(timeline.thread_index(step.row)).role = Role::Forward;
}

Slicer::Thread& Slicer::thread_at(std::uint32_t index) {
  Thread& thread = threads_[index];
  if (std::exchange(thread.is_met, true)) return thread;
  thread.now = thread.last_work_end = first_ns_;
  const auto [pid, tid] = timeline_.thread_of(index);
  if (timeline_.is_autograd_thread(index)) thread.role = Role::Autograd;
  if (pid == tid) thread.role = Role::Forward;
  return thread;
}

void Slicer::flush(Thread& thread) {
  if (!thread.latest) return;
  thread.latest->due = thread.latest->end;
  thread.latest->order = order_++;
  slices_.add(*std::exchange(thread.latest, std::nullopt));
}

void Slicer::add(Thread& thread, const Label& label, Kind kind, std::int64_t until, CallNumber call) {
  const std::int64_t start = std::exchange(thread.now, until);
  if (label.cause != Cause::Host && kind != Kind::Silent) {
    thread.last_work_end = until;
    thread.work_ns += until - start;
  }
  // A silence stays cut, because a step may end in it.
  Slice* latest = thread.latest ? &*thread.latest : nullptr;
  if (latest != nullptr && kind != Kind::Silent && latest->kind == kind && latest->call == call &&
      latest->next_call == 0 && labels_[latest->label] == label && !is_silence(label.cause)) {
    latest->end = until;
    return;
  }
  flush(thread);
  thread.latest = {.start = start,
                   .end = until,
                   .label = labels_.id(label),
                   .lane = label.lane.index,
                   .call = call,
                   .kind = kind};
}

void Slicer::pass(std::uint32_t index, const HostVisit* innermost, std::int64_t time) {
  Thread& thread = thread_at(index);
  const Activity activity = innermost != nullptr ? innermost->activity : Activity::Outside;
  const bool takes_samples =
      (activity == Activity::Outside || activity == Activity::Loading) && !is_helper(thread.role);
  if (takes_samples && thread.sample && thread.sample->end > thread.now && time > thread.now)
    add_sampled(index, innermost, std::min(time, thread.sample->end));
  if (time > thread.now) add_unsampled(index, innermost, time);
}

void Slicer::add_unsampled(std::uint32_t index, const HostVisit* innermost, std::int64_t until) {
  Thread& thread = threads_[index];
  Label label = innermost != nullptr ? label_of(*innermost, wants_scopes_) : Label{Cause::Host, {index}};
  switch (innermost != nullptr ? innermost->activity : Activity::Outside) {
    case Activity::Outside: {
      // Only a Python call's line says where the time inside it is.
      label.site = innermost != nullptr ? innermost->inner_site : 0;
      const bool has_line = timeline_.site(label.site).source != 0;
      label.in_python = innermost != nullptr && innermost->span.category == trace::Category::PythonFunction &&
                        !timeline_.meaning(innermost->span.name).module_call;
      const bool is_long_gap = !has_line && !label.in_python && until - thread.now >= kLongGapNs;
      if (!has_line && timeline_.site(thread.last_site).source != 0) label.site = thread.last_site;
      if (is_long_gap) label.before = thread.last_place;
      // Dynamo compiles between a lookup that misses and the new region's first run.
      if (is_long_gap && thread.has_searched_cache) label.cause = Cause::Compile;
      add(thread, label, Kind::Silent, until);
      thread.wants_next_place = is_long_gap;
      return;
    }
    case Activity::Call:
      return add(thread, label, Kind::Call, until, innermost->call);
    case Activity::AwaitingBatch:
      return add(thread, label, Kind::Batch, until);
    case Activity::Communication:
      return add(thread, label, thread.role == Role::Collectives ? Kind::Collective : Kind::Work, until);
    default:
      return add(thread, label, timeline_.meaning(label.name).awaits_collectives ? Kind::Silent : Kind::Work,
                 until);
  }
}

void Slicer::add_sampled(std::uint32_t index, const HostVisit* innermost, std::int64_t until) {
  Thread& thread = threads_[index];
  const HostSample& sample = thread.sample.value();
  const Stack& stack = stack_of(sample.frame);
  Label label{.cause = cause_of(sample.state),
              .lane = {index},
              .name = stack.innermost,
              .site = sample.site,
              .scope = innermost != nullptr && wants_scopes_ ? innermost->scope : 0,
              .module = innermost != nullptr ? innermost->module : 0,
              .awaits_task = stack.awaits_task};
  if (const SiteId holder = sample.gil_holder ? threads_[*sample.gil_holder].running_site : 0; holder != 0) {
    label.site = holder;
    label.name = timeline_.site(holder).function;
  }
  if (innermost != nullptr && innermost->activity == Activity::Loading) label.cause = Cause::Data;
  if (stack.compiles) label.cause = Cause::Compile;
  const bool may_wait = label.cause == Cause::Blocked || label.cause == Cause::Host;
  add(thread, label, may_wait ? Kind::Silent : Kind::Work, until);
  thread.wants_next_place = false;
}

const Slicer::Stack& Slicer::stack_of(trace::FrameId frame) {
  const auto [place, added] = stacks_.try_emplace(frame);
  if (!added) return place->second;
  Stack& stack = place->second;
  bool in_queue = false;
  for (const StackFrame& caller : timeline_.stack(frame)) {
    const std::string& source = timeline_.text(caller.source);
    if (stack.innermost == 0) stack.innermost = caller.name;
    stack.compiles |= source.find("/torch/_dynamo/convert_frame.py") != std::string::npos &&
                      timeline_.text(caller.name) != "<module>";
    stack.awaits_task |= in_queue && timeline_.text(caller.name) == "_worker_loop";
    in_queue = source.find("/multiprocessing/queues.py") != std::string::npos;
  }
  return stack;
}

void Slicer::sample(const HostSample& sample) {
  Thread& thread = thread_at(sample.thread);
  thread.sample = sample;
  if (sample.state == ThreadState::Running) thread.running_site = sample.site;
}

void Slicer::decide_role(Thread& thread, const HostVisit& visit) {
  if (thread.role == Role::Undecided && visit.activity != Activity::Outside) {
    thread.role = visit.in_backward                           ? Role::Autograd
                  : visit.activity == Activity::Communication ? Role::Collectives
                                                              : Role::Bystander;
  }
  if (thread.role == Role::Bystander && visit.span.sequence >= 0) thread.role = Role::Forward;
}

// Gloo wakes the thread that waits just before it closes its range. The wait then depends on the part so far.
void Slicer::cut_collectives(const Thread& waker) {
  const std::int64_t silence = waker.now - waker.last_work_end;
  for (auto open = open_collectives_.begin(); open != open_collectives_.end();) {
    const auto& [index, collective] = *open;
    const std::int64_t left = collective.end - waker.now;
    if (left > 0 && silence > kWakingNs && left < std::max(silence / 4, kWakingNs)) {
      pass(index, &collective.visit, waker.now);
      flush(threads_[index]);
    }
    open = left <= 0 ? open_collectives_.erase(open) : std::next(open);
  }
}

void Slicer::enter(const HostVisit& visit) {
  Thread& thread = thread_at(visit.thread);
  const HostSpan& span = visit.span;
  decide_role(thread, visit);
  if (thread.role != Role::Collectives) {
    if (!open_collectives_.empty()) cut_collectives(thread);
  } else if (visit.activity_name == span.name && open_collectives_.size() < kMostOpenCollectives) {
    open_collectives_[visit.thread] = {span.end(), visit};
  }

  const bool is_landmark =
      visit.outermost || (span.category == trace::Category::Range && visit.activity_name == span.name);
  if (is_landmark) {
    const TextId source = timeline_.site(visit.site).source;
    thread.last_site = visit.site;
    thread.has_searched_cache = timeline_.meaning(span.name).cache_lookup;
    thread.last_place = source != 0 ? source : span.name;
    if (std::exchange(thread.wants_next_place, false) && thread.latest &&
        thread.latest->kind == Kind::Silent) {
      Label gap = labels_[thread.latest->label];
      gap.after = thread.last_place;
      thread.latest->label = labels_.id(gap);
    }
  }

  if (visit.call <= last_call_) return;
  last_call_ = visit.call;
  if (thread.latest && thread.latest->next_call != 0) flush(thread);
  if (!thread.latest) thread.latest = {.start = thread.now, .end = thread.now, .lane = visit.thread};
  thread.latest->next_call = visit.call;
  thread.latest->next_label = labels_.id({.cause = Cause::CudaCall,
                                          .lane = {visit.thread},
                                          .name = span.name,
                                          .site = visit.site,
                                          .module = visit.module});
}

void Slicer::gpu_sync(const GpuSync& sync) {
  slices_.add({.due = sync.call.start,
               .correlation = sync.event_record,
               .lane = sync.stream.value_or(Slice::kNoStream),
               .call = sync.call.call,
               .event_stream = sync.event_stream.value_or(Slice::kNoStream),
               .order = order_++,
               .kind = Kind::Sync});
}

void Slicer::gpu(const GpuWork& work) {
  if (!work.timed) return;
  const Launch& launch = work.launch;
  const Cause cause = work.category != trace::Category::Kernel     ? Cause::Copy
                      : timeline_.meaning(work.name).communication ? Cause::Communication
                                                                   : Cause::Kernel;
  const std::int64_t due = work.end() - kClockSlackNs;
  slices_.add({.due = launch.call != 0 && launch.start <= work.end() ? std::max(due, launch.start) : due,
               .start = work.start,
               .end = work.end(),
               .call_end = launch.end,
               .correlation = launch.correlation,
               .label = labels_.id({cause,
                                    {work.stream, true},
                                    work.name,
                                    launch.site,
                                    wants_scopes_ ? launch.scope : 0,
                                    work.module}),
               .lane = work.stream,
               .call = launch.call,
               .order = order_++,
               .kind = Kind::Gpu,
               .in_step = launch.step != kNoStep});
}

Sorter<Slice>& Slicer::finish() {
  for (Thread& thread : threads_) flush(thread);
  const auto claim = [&](std::uint32_t index) {
    const Thread& thread = threads_[index];
    return std::tuple(thread.last_place != 0, !is_helper(thread.role), thread.work_ns, thread.role);
  };
  for (std::uint32_t index = 0; index < threads_.size(); ++index) {
    if (threads_[index].is_met && (!leader_ || claim(index) > claim(*leader_))) leader_ = index;
  }
  if (leader_ && threads_[*leader_].role == Role::Bystander) threads_[*leader_].role = Role::Forward;
  return slices_;
}

std::uint32_t Slicer::thread_behind(const StepSpan& step) const {
  const std::uint32_t own = timeline_.thread_index(step.row);
  return threads_[own].last_place != 0 || threads_[own].sample ? own : leader_.value_or(own);
}

}  // namespace kerntap::analysis
