// How a Timeline hands events out. What a span contains follows from its real thread and from causation:
// spans may cross, and autograd's threads work for the thread that called backward().
#include <algorithm>

#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {
namespace {

using trace::Category;

// Deeper spans share their ancestor's scope, and are taken to nest. That bounds the work per span.
constexpr std::size_t kDeepestScope = 256;
constexpr std::size_t kMostCallers = 64;
constexpr std::size_t kNone = -1;
constexpr std::int64_t kEnd = std::numeric_limits<std::int64_t>::max();

}  // namespace

class Timeline::HostWalk {
 public:
  HostWalk(Timeline& timeline, std::span<Visitor* const> visitors, Follower* follower,
           Sorter<Launch>& launches)
      : timeline_(timeline),
        process_(*timeline.process_),
        visitors_(visitors),
        follower_(follower),
        launches_(launches),
        follows_scopes_(follower != nullptr && follower->wants_scopes()) {}

  void run() {
    const MemoryChange* change = process_.blocks.next();
    HostSpan renamed;
    while (const HostSpan* span = process_.host.next()) {
      for (; change != nullptr && change->time < span->start; change = process_.blocks.next())
        show_memory(*change);
      if (span->name < timeline_.folded_names_.size() &&
          is_named_by_program(span->category, timeline_.text(span->name))) {
        renamed = *span;
        renamed.name = timeline_.folded_names_[span->name];
        span = &renamed;
      }
      if (span->category == Category::Other) {
        show_sample(*span);
        continue;
      }
      if (is_duplicate(*span)) continue;
      Thread& thread = thread_of(span->row);
      advance(thread, span->start);
      enter(thread, *span);
    }
    for (; change != nullptr; change = process_.blocks.next()) show_memory(*change);
    for (auto& [index, thread] : threads_) advance(thread, kEnd);
  }

 private:
  struct Open {
    HostVisit visit;
    bool in_work = false;  // is, or lies in, an operator or a call
    bool has_scope = false;
    Omission omission = Omission::None;
    std::int64_t counts_from = std::numeric_limits<std::int64_t>::min();  // a step's time, after start-up
    // Among this span and those below it:
    std::size_t first_to_end = 0;
    std::size_t innermost_recorded = kNone;  // Python calls are seen through
    bool crosses = false;                    // a range outlives one that began before it
  };

  struct Thread {
    std::uint32_t index = 0;
    std::vector<Open> open;  // outermost first
    std::int64_t now = 0;    // all before it is accounted for
    ScopeId caller_scope = 0;
    bool awaits_first_launch = false;  // of its costed operator
    // The sequence numbers of its forward operators.
    std::int32_t first_sequence = -1;
    std::int32_t last_sequence = -1;
  };

  Thread& thread_of(std::uint32_t row) {
    const std::uint32_t index = timeline_.row_facts_[row].thread;
    if (latest_ != nullptr && latest_->index == index) return *latest_;
    const auto [place, added] = threads_.try_emplace(index);
    place->second.index = index;
    const auto [pid, tid] = timeline_.thread_of(row);
    if (added && (main_thread_ == nullptr || pid == tid) && !timeline_.row_facts_[index].is_autograd_thread)
      main_thread_ = &place->second;
    return *(latest_ = &place->second);
  }

  [[nodiscard]] bool is_duplicate(const HostSpan& span) const {
    const Meaning& meaning = timeline_.meanings_[span.name];
    if (meaning.operator_echo) return timeline_.has_operators_ && span.category == Category::Range;
    if (!meaning.step || process_.steps.empty() || !span.timed) return false;
    // Another mark of a step, such as that of a script's own profiler.
    if (!timeline_.has_own_steps_ && timeline_.step_at(span.start) == kNoStep) return false;
    const auto step = std::ranges::lower_bound(process_.steps, span.start, {}, &StepSpan::start);
    if (step != process_.steps.end() && step->start == span.start && step->end == span.end()) return false;
    return timeline_.has_own_steps_ || span.end() <= process_.steps[timeline_.step_at(span.start)].end;
  }

  void show_sample(const HostSpan& span) {
    const std::uint32_t index = timeline_.row_facts_[span.row].thread;
    if (const auto thread = threads_.find(index); thread != threads_.end()) {
      advance(thread->second, span.start);
    } else if (follower_ != nullptr) {
      follower_->pass(index, nullptr, span.start);
    }
    const auto holder = timeline_.rows_.indices.find(
        {timeline_.thread_of(span.row).first, static_cast<std::int64_t>(span.correlation)});
    const bool has_holder = span.correlation != 0 && holder != timeline_.rows_.indices.end();
    const HostSample sample{span.start,
                            span.end(),
                            index,
                            has_holder ? std::optional(holder->second) : std::nullopt,
                            timeline_.site_from_stack(span.source, span.frame),
                            span.frame,
                            static_cast<trace::ThreadState>(span.sequence)};
    for (Visitor* visitor : visitors_) visitor->sample(sample);
  }

  // torch.profiler does not say where a block was allocated, but the spans around it do.
  void show_memory(MemoryChange change) {
    change.is_omitted = change.time < process_.cut_ns;
    change.module = timeline_.modules_.place(change.instance);
    if (change.source != 0 || change.frame != 0)
      change.site = timeline_.site_from_stack(change.source, change.frame);
    const auto thread = threads_.find(timeline_.row_facts_[change.row].thread);
    if (change.site == 0 && change.bytes > 0 && !change.began_earlier && thread != threads_.end()) {
      const std::vector<Open>& open = thread->second.open;
      for (const Open& around : std::span(open).first(std::min(open.size(), kDeepestScope))) {
        if (around.visit.span.end() < change.time) continue;
        change.site = around.visit.inner_site;
        if (change.instance == 0) change.module = around.visit.module;
        if (change.operator_name == 0 && timeline_.text(around.visit.span.name).starts_with("aten::"))
          change.operator_name = around.visit.span.name;
      }
    }
    for (Visitor* visitor : visitors_) visitor->memory(change);
  }

  static std::int64_t own_time(const Open& open, std::int64_t from, std::int64_t until) {
    return std::max<std::int64_t>(until - std::max(from, open.counts_from), 0);
  }

  // Each moment of a thread is the own time of one span, the innermost, so that own times add up.
  void advance(Thread& thread, std::int64_t time) {
    std::vector<Open>& open = thread.open;
    while (!open.empty()) {
      const std::size_t ending = open.back().first_to_end;
      const std::int64_t end = open[ending].visit.span.end();
      const std::int64_t from = std::max(thread.now, process_.cut_ns);
      if (const std::int64_t until = std::min(end, time); until > from) {
        open.back().visit.exclusive_ns += own_time(open.back(), from, until);
        if (const std::size_t recorded = open.back().innermost_recorded; recorded != kNone)
          open[recorded].visit.self_ns += own_time(open[recorded], from, until);
        thread.now = until;
      }
      if (follows_scopes_) open.back().visit.scope = scope_of(thread, open.size());
      if (follower_ != nullptr) follower_->pass(thread.index, &open.back().visit, std::min(end, time));
      if (end > time) break;
      leave(thread, ending);
    }
    if (follower_ != nullptr && open.empty() && time != kEnd) follower_->pass(thread.index, nullptr, time);
    thread.now = time;
  }

  // After a change at that place.
  static void refresh(std::vector<Open>& open, std::size_t place) {
    for (; place < open.size(); ++place) {
      Open& span = open[place];
      const Open* below = place == 0 ? nullptr : &open[place - 1];
      const bool outlives = below != nullptr && place < kDeepestScope &&
                            open[below->first_to_end].visit.span.end() < span.visit.span.end();
      span.has_scope = false;
      span.first_to_end = outlives ? below->first_to_end : place;
      span.crosses = outlives || (below != nullptr && below->crosses);
      span.innermost_recorded = span.visit.span.category != Category::PythonFunction ? place
                                : below != nullptr ? below->innermost_recorded
                                                   : kNone;
    }
  }

  // A range that begins inside a call, such as record_function's __enter__, and outlives it is no part of it.
  // kerntap's steps begin wherever an optimizer ends, and are part of nothing.
  [[nodiscard]] std::size_t place_for(const std::vector<Open>& open, const HostSpan& span) const {
    std::size_t place = open.size();
    if (span.category != Category::Range || place >= kDeepestScope) return place;
    if (timeline_.has_own_steps_ && timeline_.meanings_[span.name].step) return 0;
    while (place > 0 && open[place - 1].visit.span.category != Category::Range &&
           open[place - 1].visit.span.end() < span.end())
      --place;
    return place;
  }

  void enter(Thread& thread, const HostSpan& span) {
    static constexpr Open kOutside{};
    const Meaning& meaning = timeline_.meanings_[span.name];
    const std::size_t place = place_for(thread.open, span);
    const Open& parent = place == 0 ? kOutside : thread.open[place - 1];
    const bool is_work = span.is_call() || (span.category == Category::Operator && !meaning.step);
    Open open{.visit = {.span = span,
                        .thread = thread.index,
                        .site = site_of(span, meaning, parent),
                        .step = timeline_.step_at(span.start),
                        .outermost = is_work && !parent.in_work,
                        .in_backward = parent.visit.in_backward || span.is_backward ||
                                       timeline_.row_facts_[thread.index].is_autograd_thread,
                        .inner_site = parent.visit.inner_site,
                        .module = parent.visit.module,
                        .cost = parent.visit.cost},
              .in_work = parent.in_work || is_work};
    set_activity(open.visit, meaning, parent.visit);
    if (!timeline_.modules_.empty()) set_module(open.visit, meaning);
    if (span.in_model != 0 && span.category == Category::Operator) set_cost(thread, open.visit);

    // A range's own line says where it was opened, not where the work inside it is.
    const bool has_source = timeline_.sites_[open.visit.site].source != 0;
    if (has_source && (is_work || span.category == Category::PythonFunction)) {
      open.visit.inner_site = open.visit.site;
    } else if (timeline_.sites_[parent.visit.inner_site].source == 0 && !parent.in_work && !meaning.step &&
               (span.category == Category::Operator || span.category == Category::Range)) {
      open.visit.inner_site = timeline_.site_id({0, span.name});
    }
    if (meaning.step && open.visit.step != kNoStep)
      open.counts_from = span.start + process_.steps[open.visit.step].start_up_ns;
    if (!parent.visit.in_backward) follow_autograd(thread, span, open.visit.in_backward);
    if (span.start < process_.cut_ns) cut(open);
    if (span.is_call() && timeline_.has_gpu_work()) add_launch(thread, open, meaning);
    thread.open.insert(thread.open.begin() + static_cast<std::ptrdiff_t>(place), open);
    refresh(thread.open, place);
    for (Visitor* visitor : visitors_) {
      if (is_shown(open.omission, *visitor)) visitor->enter(open.visit);
    }
  }

  void set_activity(HostVisit& visit, const Meaning& meaning, const HostVisit& parent) {
    const HostSpan& span = visit.span;
    visit.call = parent.call == 0 && span.is_call() ? ++calls_ : parent.call;
    Activity own = span.is_call() ? Activity::Call : meaning.activity;
    if (own == Activity::Outside && span.category == Category::Operator) own = Activity::Operator;
    const bool is_settled = parent.activity > Activity::Loading;
    const bool takes_over = !is_settled && !meaning.step && !meaning.module_call && own >= parent.activity;
    visit.activity = takes_over ? own : parent.activity;
    visit.activity_name = takes_over ? span.name : parent.activity_name;
    visit.activity_site = takes_over ? visit.site : parent.activity_site;
  }

  void set_module(HostVisit& visit, const Meaning& meaning) {
    const HostSpan& span = visit.span;
    if (meaning.module_call && span.category == Category::PythonFunction) {
      // Checkpointing calls a module again, from whichever backward operator first needs its result.
      visit.module = timeline_.modules_.place(span.in_model,
                                              visit.in_backward ? std::nullopt : std::optional(visit.module));
    } else if (span.sequence >= 0 && span.is_backward) {
      visit.module = forward_modules_.find(span.forward_thread, span.sequence).value_or(visit.module);
    } else if (span.sequence >= 0) {
      forward_modules_.add(visit.thread, span.sequence, visit.module, span.start);
    }
  }

  // The outermost operator with a formula counts. But autocast and tensor subclasses call an operator again
  // with the inputs that it really gets, and then the inner call counts.
  void set_cost(Thread& thread, HostVisit& visit) const {
    if (visit.cost != 0) {
      if (timeline_.costs()[visit.cost - 1].name != visit.span.name) return;
      const std::size_t near = std::min(thread.open.size(), kDeepestScope);
      for (Open& outer : std::span(thread.open).last(near)) outer.visit.is_costed = false;
    }
    visit.cost = visit.span.in_model;
    visit.is_costed = thread.awaits_first_launch = true;
  }

  void cut(Open& open) const {
    HostSpan& span = open.visit.span;
    const bool is_repeat = process_.omission == Omission::Repeated;
    if (is_repeat && timeline_.meanings_[span.name].step && open.visit.step != kNoStep) return;
    if (span.end() <= process_.cut_ns || span.is_call()) {
      open.omission = process_.omission;
      return;
    }
    span.duration = span.end() - process_.cut_ns;
    span.start = process_.cut_ns;
    open.visit.continued = is_repeat;
  }

  SiteId site_of(const HostSpan& span, const Meaning& meaning, const Open& parent) {
    if (span.source != 0) return timeline_.site_from_stack(span.source, span.frame);
    if (span.category == Category::PythonFunction && meaning.python_site.source != 0) {
      return timeline_.site_id(meaning.python_site);
    }
    if (span.frame == 0 || parent.in_work || timeline_.sites_[parent.visit.inner_site].source != 0)
      return parent.visit.inner_site;
    return timeline_.site_from_stack(0, span.frame);
  }

  void follow_autograd(Thread& thread, const HostSpan& span, bool is_backward) {
    if (!timeline_.has_gpu_work()) return;
    if (!is_backward && span.sequence >= 0) {
      if (thread.first_sequence < 0) {
        thread.first_sequence = span.sequence;
        if (forward_threads_.size() == kMostCallers) forward_threads_.erase(forward_threads_.begin());
        forward_threads_.push_back(&thread);
      }
      thread.last_sequence = span.sequence;
    }
    Thread* caller = is_backward ? caller_of(thread, span) : nullptr;
    const ScopeId scope = caller != nullptr ? scope_of(*caller, caller->open.size()) : 0;
    if (std::exchange(thread.caller_scope, scope) != scope) refresh(thread.open, 0);
  }

  // The thread that waits in backward(). It most likely ran the forward operator, and has been silent since.
  Thread* caller_of(const Thread& worker, const HostSpan& span) {
    if (worker.first_sequence >= 0) return nullptr;  // on the CPU, a thread runs its own backward pass
    Thread* best = nullptr;
    std::tuple<bool, bool, std::int32_t> best_fit;
    const auto consider = [&](Thread* thread) {
      if (thread == nullptr || thread == &worker) return;
      advance(*thread, span.start);
      if (thread->open.empty() || thread->open.back().visit.in_backward) return;
      const bool made_it = thread->first_sequence <= span.sequence && span.sequence <= thread->last_sequence;
      const std::tuple fit(thread->open.back().visit.span.end() >= span.end(), made_it,
                           -thread->last_sequence);
      if (best != nullptr && fit <= best_fit) return;
      best = thread;
      best_fit = fit;
    };
    for (Thread* thread : forward_threads_) consider(thread);
    if (best == nullptr) consider(main_thread_);
    return best;
  }

  void add_launch(Thread& thread, const Open& call, const Meaning& meaning) {
    const HostSpan& span = call.visit.span;
    if (blocks(meaning.call)) synced_ = true;
    if (span.correlation == 0) return;
    const bool may_mix_tasks = span.frame != 0 && !thread.open.empty() && thread.open.back().crosses;
    const bool starts_work = meaning.call == CallKind::Launch || meaning.call == CallKind::AsyncCopy ||
                             meaning.call == CallKind::BlockingCopy;
    launches_.add(
        {.correlation = span.correlation,
         .start = span.start,
         .end = span.end(),
         .site = call.visit.site,
         .scope = may_mix_tasks ? scope_in_task(thread, span) : scope_of(thread, thread.open.size()),
         .frame = span.frame,
         .step = call.visit.step,
         .call = call.visit.call,
         .after_sync = meaning.call == CallKind::Launch && std::exchange(synced_, false),
         .is_first_of_cost =
             starts_work && call.visit.cost != 0 && std::exchange(thread.awaits_first_launch, false),
         .omission = call.omission});
  }

  ScopeId scope_inside(ScopeId parent, const HostVisit& visit) {
    const HostSpan& span = visit.span;
    if (timeline_.meanings_[span.name].step) return parent;
    const Scope scope{parent,     span.name,         span.detail,  visit.module,
                      visit.cost, visit.in_backward, span.category};
    const auto [place, added] = scope_ids_.try_emplace(scope, timeline_.scopes_.size());
    if (added) timeline_.scopes_.push_back(scope);
    return place->second;
  }

  // Of the outermost `count` open spans. Scopes are made only for the spans that turn out to need one.
  ScopeId scope_of(Thread& thread, std::size_t count) {
    const std::size_t depth = std::min(count, kDeepestScope);
    std::size_t known = depth;
    while (known > 0 && !thread.open[known - 1].has_scope) --known;
    ScopeId scope = known == 0 ? thread.caller_scope : thread.open[known - 1].visit.scope;
    for (Open& open : std::span(thread.open).subspan(known, depth - known)) {
      open.visit.scope = scope = scope_inside(scope, open.visit);
      open.has_scope = true;
    }
    return scope;
  }

  // The function that asyncio's loop resumed, which is all that a stack tells of its task. 0 outside the
  // loop.
  std::uint64_t task_of(trace::FrameId frame) {
    const auto [place, added] = tasks_.try_emplace(frame);
    if (!added) return place->second;
    std::uint64_t inner = 0;
    for (const StackFrame& caller : timeline_.stack(frame)) {
      const std::string& source = timeline_.text(caller.source);
      if (source.find("/asyncio/") != std::string::npos &&
          source.find("/asyncio/tasks.py") == std::string::npos)
        return place->second = inner;
      if (source.find(".py:") != std::string::npos) inner = caller.name;
    }
    return 0;
  }

  // Tasks take turns on a thread. Where ranges of two tasks cross, a launch is only in its own task's.
  ScopeId scope_in_task(Thread& thread, const HostSpan& call) {
    const std::span open = std::span(thread.open).first(std::min(thread.open.size(), kDeepestScope));
    const std::uint64_t task = task_of(call.frame);
    const auto task_of_range = [&](const Open& other) {
      return other.visit.span.category == Category::Range ? task_of(other.visit.span.frame) : 0;
    };
    const auto own = std::ranges::find(open, task, task_of_range);
    if (task == 0 || own == open.end()) return scope_of(thread, thread.open.size());
    ScopeId scope = thread.caller_scope;
    for (const Open& other : open) {
      const HostSpan& span = other.visit.span;
      // A range around the task's own may be that of the task which waits for it.
      const bool encloses = span.start <= own->visit.span.start && span.end() >= own->visit.span.end();
      const std::uint64_t its_task = task_of_range(other);
      if (its_task == 0 || its_task == task || encloses) scope = scope_inside(scope, other.visit);
    }
    return scope;
  }

  void leave(Thread& thread, std::size_t place) {
    Open& open = thread.open[place];
    // Checkpointing breaks its last product off before the launch, once it has all that it needs.
    if (open.visit.is_costed && thread.awaits_first_launch && timeline_.has_gpu_work() &&
        timeline_.is_autograd_thread(thread.index) && timeline_.costs()[open.visit.cost - 1].cost.is_product)
      open.visit.is_costed = false;
    if (!timeline_.has_gpu_work()) open.visit.scope = scope_of(thread, place + 1);
    for (Visitor* visitor : visitors_) {
      if (is_shown(open.omission, *visitor)) visitor->leave(open.visit);
    }
    thread.open.erase(thread.open.begin() + static_cast<std::ptrdiff_t>(place));
    refresh(thread.open, place);
  }

  Timeline& timeline_;
  Process& process_;
  std::span<Visitor* const> visitors_;
  Follower* follower_;
  Sorter<Launch>& launches_;
  bool follows_scopes_;
  CallNumber calls_ = 0;
  std::map<std::uint32_t, Thread> threads_;
  Thread* latest_ = nullptr;
  Thread* main_thread_ = nullptr;
  std::vector<Thread*> forward_threads_;
  std::map<Scope, ScopeId> scope_ids_;
  ForwardModules forward_modules_;
  std::unordered_map<trace::FrameId, std::uint64_t> tasks_;
  bool synced_ = false;
};

void Timeline::walk(std::span<Visitor* const> visitors, Follower* follower) {
  Sorter<Launch> launches;
  HostWalk(*this, visitors, follower, launches).run();
  walk_gpu(launches, visitors, follower);
}

}  // namespace kerntap::analysis
