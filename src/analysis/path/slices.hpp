// Cuts each thread's time into slices that have one label each, and puts them in order with the GPU's work.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "analysis/path/labels.hpp"

namespace kerntap::analysis {

struct Slice {
  // Where two are due at once, the earlier kind comes first.
  enum class Kind : std::uint8_t {
    Collective,
    Work,
    Call,
    Batch,   // waiting for a DataLoader's workers
    Silent,  // it may be waiting for another thread
    Sync,    // no time: what a call waits for
    Gpu,
  };
  static constexpr std::uint32_t kNoStream = -1;

  std::int64_t due = 0;  // whatever it depends on is due no later
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::int64_t call_end = 0;      // of GPU work's launch
  std::uint64_t correlation = 0;  // of GPU work; for a sync, of the event's record
  LabelId label = 0;
  std::uint32_t lane = 0;
  CallNumber call = 0;
  CallNumber next_call = 0;  // the call that begins as it ends
  LabelId next_label = 0;
  std::uint32_t event_stream = kNoStream;
  std::uint32_t order = 0;
  Kind kind = Kind::Work;
  bool in_step = false;

  bool operator<(const Slice& other) const {
    if (due != other.due) return due < other.due;
    return std::tuple(rank(), order) < std::tuple(other.rank(), other.order);
  }

 private:
  // A thread's own slices must keep their order.
  [[nodiscard]] Kind rank() const { return kind > Kind::Collective && kind < Kind::Sync ? Kind::Work : kind; }
};

enum class Role : std::uint8_t {
  Undecided,
  Bystander,  // a watchdog, say
  Forward,    // the program's own, which the next two work for
  Autograd,
  Collectives,  // gloo's
};

class Slicer final : public Follower {
 public:
  Slicer(const Timeline& timeline, Labels& labels, bool wants_scopes);

  void pass(std::uint32_t thread, const HostVisit* innermost, std::int64_t time) override;
  void enter(const HostVisit& visit) override;
  void sample(const HostSample& sample) override;
  void gpu_sync(const GpuSync& sync) override;
  void gpu(const GpuWork& work) override;
  [[nodiscard]] bool wants_scopes() const override { return wants_scopes_; }

  // After the walk.
  Sorter<Slice>& finish();
  [[nodiscard]] Role role(std::uint32_t thread) const { return threads_[thread].role; }
  // Its own, unless that one does nothing but mark steps.
  [[nodiscard]] std::uint32_t thread_behind(const StepSpan& step) const;
  // The one that a trace with no steps is about.
  [[nodiscard]] std::optional<std::uint32_t> leading_thread() const { return leader_; }

 private:
  struct Stack {
    TextId innermost = 0;
    bool compiles = false;
    bool awaits_task = false;
  };

  struct Thread {
    std::int64_t now = 0;
    Role role = Role::Undecided;
    bool is_met = false;
    bool has_searched_cache = false;  // Dynamo's, as the last thing it did
    bool wants_next_place = false;    // `latest` is a long gap
    std::optional<Slice> latest;      // not yet given to the sorter
    std::optional<HostSample> sample;
    SiteId running_site = 0;
    SiteId last_site = 0;
    TextId last_place = 0;  // a line, or else a name
    std::int64_t last_work_end = 0;
    std::int64_t work_ns = 0;
  };

  struct OpenCollective {
    std::int64_t end = 0;
    HostVisit visit;
  };

  Thread& thread_at(std::uint32_t index);
  void add(Thread& thread, const Label& label, Slice::Kind kind, std::int64_t until, CallNumber call = 0);
  void flush(Thread& thread);
  void add_unsampled(std::uint32_t index, const HostVisit* innermost, std::int64_t until);
  void add_sampled(std::uint32_t index, const HostVisit* innermost, std::int64_t until);
  void decide_role(Thread& thread, const HostVisit& visit);
  void cut_collectives(const Thread& waker);
  const Stack& stack_of(trace::FrameId frame);

  const Timeline& timeline_;
  Labels& labels_;
  bool wants_scopes_;
  std::int64_t first_ns_;
  std::vector<Thread> threads_;
  std::map<std::uint32_t, OpenCollective> open_collectives_;  // by thread
  std::unordered_map<trace::FrameId, Stack> stacks_;
  std::optional<std::uint32_t> leader_;
  CallNumber last_call_ = 0;
  std::uint32_t order_ = 0;
  Sorter<Slice> slices_;
};

}  // namespace kerntap::analysis
