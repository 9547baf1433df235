#include "analysis/path/dependencies.hpp"

#include <algorithm>
#include <deque>
#include <set>

namespace kerntap::analysis {
namespace {

using Kind = Slice::Kind;

constexpr std::int64_t kBackToBackNs = 2'000;     // between two queued kernels
constexpr std::int64_t kEventLatencyNs = 30'000;  // from work on one stream to what waits for it on another
constexpr std::int64_t kUnexplainedNs = 200'000;  // no wait outlasts its cause by this much
constexpr std::int64_t kBlockingCallNs = 50'000;  // a call that only queues work returns well within this
constexpr std::int64_t kWakingNs = 2'000'000;
constexpr std::int64_t kPreemptedNs = 10'000'000;  // on a busy host, a thread may be this late
constexpr std::int64_t kWorstSkewNs = 100'000;
constexpr std::int64_t kRealWaitNs = 1'000'000;  // for a batch
constexpr std::int64_t kLateNs = 1'000'000;      // from a launch to its work, on an idle stream
constexpr std::uint32_t kFullQueue = 500;        // launches. CUDA's queue holds about 1,024
constexpr std::uint32_t kMostWorkers = 16;
constexpr std::size_t kActiveStreams = 64;
constexpr std::size_t kStreamHistory = 4096;

struct Point {
  NodeId node = 0;
  std::int64_t end = std::numeric_limits<std::int64_t>::min();

  explicit operator bool() const { return node != 0; }
};

Point later(Point a, Point b) { return b.end > a.end ? b : a; }

template <class Item>
void keep_latest(std::deque<Item>& items, const Item& item, std::size_t most) {
  if (items.size() == most) items.pop_front();
  items.push_back(item);
}

class Builder {
 public:
  Builder(const Timeline& timeline, const Slicer& slicer, Labels& labels)
      : timeline_(timeline),
        slicer_(slicer),
        labels_(labels),
        threads_(timeline.row_count()),
        streams_(timeline.streams().size()) {
    for (const StepSpan& step : timeline.steps())
      graph_.stages.push_back({step.start + step.start_up_ns, step.end});
    for (std::size_t i = 0; i < graph_.stages.size(); ++i) {
      Stage& stage = graph_.stages[i];
      stage.thread = slicer.thread_behind(timeline.steps()[i]);
      auto& bounds = threads_[stage.thread].bounds;
      bounds.insert({{stage.start, &stage.first}, {stage.end, &stage.last}});
    }
  }

  void add(const Slice& slice) {
    if (slice.kind == Kind::Gpu) return add_gpu(slice);
    if (slice.kind == Kind::Sync) return add_sync(slice);
    add_host(slice);
  }

  Dependencies finish() {
    for (const Thread& thread : threads_) {
      for (const auto& [time, bound] : thread.bounds) *bound = thread.last.node;
    }
    for (Stage& stage : graph_.stages) stage.final = threads_[stage.thread].last.node;
    Point gpu_done;
    for (const Stream& stream : streams_)
      gpu_done = both(gpu_done, graph_.stages.empty() ? stream.last() : stream.last_in_step);
    if (!graph_.stages.empty()) {
      graph_.gpu_done = gpu_done.node;
    } else if (const auto [start, end] = timeline_.window(); start < end) {
      const auto leader = slicer_.leading_thread();
      graph_.stages.push_back({start, end, 0, both(leader ? threads_[*leader].last : Point{}, gpu_done).node,
                               0, leader.value_or(0)});
    }
    return std::move(graph_);
  }

 private:
  struct Call {
    Point before;
    LabelId label = 0;
    std::uint32_t queued = 0;  // launches and copies before it
    bool has_record = false;   // of what it waits for
    std::uint32_t stream = 0;
    std::uint64_t event_record = 0;
  };

  struct Done {
    Point point;
    std::uint64_t correlation = 0;
    CallNumber call = 0;
    LabelId label = 0;
  };

  struct EventWait {
    CallNumber call = 0;
    std::uint32_t stream = 0;
    std::uint64_t record = 0;
  };

  struct Stream {
    std::deque<Done> history;
    std::deque<EventWait> waits;
    Point last_in_step;

    [[nodiscard]] Point last() const { return history.empty() ? Point{} : history.back().point; }
    template <class Key>
    [[nodiscard]] Point last_before(Key key, Key Done::* member) const {
      const auto after = std::ranges::lower_bound(history, key, {}, member);
      return after == history.begin() ? Point{} : std::prev(after)->point;
    }
  };

  struct Thread {
    Point last;
    Point last_busy;
    Point last_real_wait;
    std::optional<std::int64_t> last_batch_end;
    std::uint32_t batches_since = 0;
    std::multimap<std::int64_t, NodeId*> bounds;  // of its steps, still to come
  };

  Point push(const Node& node) {
    graph_.nodes.edit(graph_.size) = node;
    return {graph_.size++, node.end};
  }

  // Ends when both have.
  Point both(Point a, Point b) {
    if (!a || !b || a.node == b.node) return a ? a : b;
    if (b.end > a.end) std::swap(a, b);
    return push(
        {.start = a.end, .end = a.end, .slack_ns = a.end - b.end, .critical = a.node, .other = b.node});
  }

  LabelId with_cause(LabelId id, Cause cause) {
    Label label = labels_[id];
    label.cause = cause;
    return labels_.id(label);
  }

  [[nodiscard]] CallKind kind_of(LabelId call) const { return timeline_.meaning(labels_[call].name).call; }

  void add_host(const Slice& slice) {
    Thread& thread = threads_[slice.lane];
    const Role role = slicer_.role(slice.lane);
    Node node{.start = slice.start, .end = slice.end, .critical = thread.last.node, .label = slice.label};
    if (slice.kind == Kind::Call) await_gpu(node, slice);
    if (slice.kind == Kind::Batch) await_batch(node, thread);
    const bool has_waited = slice.kind == Kind::Silent && await_thread(node, thread, role);
    thread.last = push(node);

    if (slice.kind != Kind::Silent) {
      thread.last_busy = thread.last;
      if (role == Role::Autograd) autograd_ = thread.last;
      if (slice.kind == Kind::Collective) collective_ = thread.last;
      if (role == Role::Autograd || role == Role::Forward) enqueuer_ = thread.last;
    }
    if (role == Role::Forward && !has_waited) forward_ = thread.last;
    for (auto& bounds = thread.bounds; !bounds.empty() && bounds.begin()->first <= slice.end;
         bounds.erase(bounds.begin()))
      *bounds.begin()->second = thread.last.node;
    if (slice.next_call == 0) return;
    calls_.edit(slice.next_call) = {thread.last, slice.next_label, queued_};
    const CallKind next = kind_of(slice.next_label);
    queued_ += next == CallKind::Launch || next == CallKind::AsyncCopy ? 1 : 0;
  }

  // A silence in which another thread did its work for this one is a wait for that thread.
  bool await_thread(Node& node, const Thread& thread, Role role) const {
    Point awaited;
    if (role == Role::Forward) awaited = autograd_;
    if (role == Role::Autograd) awaited = forward_;
    if (role == Role::Collectives) awaited = later(enqueuer_, forward_);
    // A collective may also end while the thread is silent for a reason of its own.
    const bool woke_with_collective =
        collective_ && node.end - collective_.end < std::max(kWakingNs, (collective_.end - node.start) / 4);
    if ((role == Role::Forward || role == Role::Autograd) && woke_with_collective)
      awaited = later(awaited, collective_);
    if (awaited.end <= node.start) return false;
    node.start = awaited.end;
    node.critical = awaited.node;
    node.other = thread.last_busy.node;
    node.slack_ns = thread.last_busy ? awaited.end - thread.last_busy.end : 0;
    return true;
  }

  void await_batch(Node& node, Thread& thread) const {
    ++thread.batches_since;
    // Taking a batch that is ready also takes a while.
    const std::int64_t since_last =
        node.end - std::exchange(thread.last_batch_end, node.end).value_or(node.start);
    if (node.end - node.start < std::max(kRealWaitNs, since_last / 10)) return;
    if (thread.last_real_wait && thread.batches_since <= kMostWorkers) {
      node.kind = Node::Kind::Paced;
      node.other = thread.last_real_wait.node;
    }
    thread.last_real_wait = {graph_.size, node.end};
    thread.batches_since = 0;
  }

  // The work that ended last by that time, of that which was launched by this call or before it.
  [[nodiscard]] const Done* latest_up_to(CallNumber call, std::int64_t time) const {
    const Done* latest = nullptr;
    for (const std::uint32_t stream : active_streams_) {
      const std::deque<Done>& history = streams_[stream].history;
      const auto after = std::ranges::partition_point(
          history, [&](const Done& done) { return done.call <= call && done.point.end <= time; });
      if (after == history.begin()) continue;
      if (latest == nullptr || std::prev(after)->point.end >= latest->point.end) latest = &*std::prev(after);
    }
    return latest;
  }

  Point awaited_by_sync(const Slice& slice) {
    if (const Call call = calls_.get(slice.call); call.has_record) {
      const Stream& stream = streams_[call.stream];
      return call.event_record != 0 ? stream.last_before(call.event_record, &Done::correlation)
                                    : stream.last_before(slice.call, &Done::call);
    }
    if (!timeline_.meaning(labels_[slice.label].name).awaits_device) {
      const Done* done = latest_up_to(slice.call, std::numeric_limits<std::int64_t>::max());
      return done != nullptr ? done->point : Point{};
    }
    for (const std::uint32_t stream : std::exchange(unsynced_, {}))
      synced_ = both(synced_, streams_[stream].last_before(slice.call, &Done::call));
    return synced_;
  }

  // A call waits, whatever its name, if it returns soon after its own copy, the last queued work, or a
  // place in a full queue.
  Point awaited_by_other_call(const Slice& slice) {
    const std::int64_t duration = slice.end - slice.start;
    const CallKind kind = kind_of(slice.label);
    const std::uint32_t queued = calls_.get(slice.call).queued;
    const bool may_be_full = queued >= started_ + kFullQueue && kind != CallKind::Other;
    if (duration < kBlockingCallNs && kind != CallKind::AsyncCopy && !may_be_full) return {};
    const Done* done =
        latest_up_to(slice.call, may_be_full ? slice.end : std::numeric_limits<std::int64_t>::max());
    if (done == nullptr) return {};
    const bool is_own = done->call == slice.call;
    if (is_own && timeline_.text(labels_[done->label].name).find("-> Pageable") != std::string::npos)
      return done->point;
    if (done->point.end <= slice.start) return {};
    if (may_be_full) return done->point;
    const bool ends_with_it =
        duration >= kBlockingCallNs && slice.end - done->point.end < std::min(duration / 4, kUnexplainedNs);
    const bool has_drained = is_own || started_ >= queued;
    return kind != CallKind::Launch && ends_with_it && has_drained ? done->point : Point{};
  }

  void await_gpu(Node& node, const Slice& slice) {
    const CallKind kind = kind_of(slice.label);
    const Point awaited = blocks(kind) ? awaited_by_sync(slice) : awaited_by_other_call(slice);
    if (awaited.end > node.start) {
      const std::int64_t start = std::exchange(node.start, std::min(awaited.end, node.end));
      node.other = std::exchange(node.critical, awaited.node);
      node.slack_ns = node.start - start;
      node.kind = Node::Kind::AwaitsCritical;
    } else if (awaited) {
      node.other = awaited.node;
      node.slack_ns = node.start - awaited.end;
      node.kind = Node::Kind::AwaitsOther;
    }
    // It waited for work that the trace does not hold.
    if (kind == CallKind::Sync &&
        node.end - node.start > (node.kind == Node::Kind::AwaitsCritical ? kPreemptedNs : kUnexplainedNs))
      node.label = with_cause(node.label, Cause::Unknown);
  }

  void add_sync(const Slice& slice) {
    const bool is_for_event = slice.event_stream != Slice::kNoStream && slice.correlation != 0;
    Call& call = calls_.edit(slice.call);
    if (kind_of(call.label) != CallKind::Sync) {
      if (is_for_event && slice.lane != Slice::kNoStream)
        keep_latest(streams_[slice.lane].waits, {slice.call, slice.event_stream, slice.correlation},
                    kStreamHistory);
    } else if (is_for_event || slice.lane != Slice::kNoStream) {
      call.has_record = true;
      call.stream = is_for_event ? slice.event_stream : slice.lane;
      call.event_record = is_for_event ? slice.correlation : 0;
    }
  }

  // The part of the launching call that had to pass before the work could start.
  Point launch_of(const Slice& slice) {
    if (slice.call == 0) return {};
    const Call call = calls_.get(slice.call);
    if (!call.before || call.before.end > slice.start + kWorstSkewNs) {
      ++graph_.contradictions;
      return {};
    }
    started_ = std::max(started_, call.queued + 1);
    // A call that waits, or launches a whole graph, has queued its work long before it returns.
    const bool is_long = slice.call_end > slice.start && call.before.end < streams_[slice.lane].last().end;
    const std::int64_t end =
        is_long ? call.before.end : std::max(call.before.end, std::min(slice.call_end, slice.start));
    return push({.start = call.before.end, .end = end, .critical = call.before.node, .label = call.label});
  }

  void add_gpu(const Slice& slice) {
    Stream& stream = streams_[slice.lane];
    const Point launch = launch_of(slice);
    Point queue = stream.last();
    for (; !stream.waits.empty() && stream.waits.front().call < slice.call; stream.waits.pop_front()) {
      const EventWait& wait = stream.waits.front();
      queue = both(queue, streams_[wait.stream].last_before(wait.record, &Done::correlation));
    }
    // With no record of it, work that starts just as another stream's ends has waited for an event.
    const Point ready = later(queue, launch);
    if (!ready || slice.start - ready.end > kEventLatencyNs) {
      const Done* done = latest_up_to(slice.call != 0 ? slice.call : ~CallNumber{0}, slice.start);
      if (done != nullptr && done->point.end > ready.end &&
          slice.start - done->point.end <=
              std::max(kEventLatencyNs, ready ? (slice.start - ready.end) / 10 : 0))
        queue = both(queue, done->point);
    }

    const bool follows_launch = launch && launch.end > queue.end;
    const Point critical = follows_launch ? launch : queue;
    const Point other = follows_launch ? queue : launch;
    const std::int64_t lead = critical ? std::max<std::int64_t>(slice.start - critical.end, 0) : 0;
    const bool is_explained = follows_launch || lead <= kUnexplainedNs;
    Label waiting = labels_[slice.label];
    waiting.cause = is_explained ? Cause::Launch : Cause::Unknown;
    waiting.is_late = lead >= kLateNs;
    const Point point = push(
        {.start = slice.start,
         .end = slice.end,
         .lead_ns = lead,
         .slack_ns =
             other ? std::max<std::int64_t>(slice.start - other.end - std::min(lead, kBackToBackNs), 0) : 0,
         .critical = critical.node,
         .other = other.node,
         .label = slice.label,
         .lead_label = labels_.id(waiting)});
    // Work whose launch the trace lacks keeps its place among the rest.
    const Done previous = stream.history.empty() ? Done{} : stream.history.back();
    const Done done{point, std::max(slice.correlation, previous.correlation),
                    std::max(slice.call, previous.call), slice.label};
    keep_latest(stream.history, done, kStreamHistory);
    if (active_streams_.empty() || active_streams_.back() != slice.lane) {
      std::erase(active_streams_, slice.lane);
      keep_latest(active_streams_, slice.lane, kActiveStreams);
    }
    unsynced_.insert(slice.lane);
    if (slice.in_step) stream.last_in_step = point;
  }

  const Timeline& timeline_;
  const Slicer& slicer_;
  Labels& labels_;
  Dependencies graph_;
  std::vector<Thread> threads_;
  std::vector<Stream> streams_;
  SpillTable<Call> calls_{scratch_folder()};
  std::deque<std::uint32_t> active_streams_;  // the latest last
  std::set<std::uint32_t> unsynced_;          // streams with work since the last wait for a whole device
  Point synced_;                              // what that one waited for
  std::uint32_t queued_ = 0;                  // launches and copies so far
  std::uint32_t started_ = 0;                 // how many of those the GPU has reached
  // The latest node of each kind of thread.
  Point forward_;
  Point autograd_;
  Point enqueuer_;
  Point collective_;
};

}  // namespace

Dependencies find_dependencies(const Timeline& timeline, Slicer& slicer, Labels& labels) {
  Sorter<Slice>& slices = slicer.finish();
  Builder builder(timeline, slicer, labels);
  while (const Slice* slice = slices.next()) builder.add(*slice);
  return builder.finish();
}

}  // namespace kerntap::analysis
