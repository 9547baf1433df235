// One trace, put in order. Events arrive in any order and wait in sorters, so memory does not grow with
// their number. `walk` then shows visitors each host span in its nesting, and each piece of GPU work with
// the call that launched it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "analysis/walk/names.hpp"
#include "support/interner.hpp"
#include "support/sorter.hpp"
#include "trace/event.hpp"

namespace kerntap::analysis {

using TextId = Interner::Id;
using SiteId = std::uint32_t;   // 0: unknown
using ScopeId = std::uint32_t;  // 0: the root
inline constexpr std::int32_t kNoStep = -1;

constexpr std::uint64_t pair_key(std::uint32_t high, std::uint32_t low) {
  return std::uint64_t{high} << 32U | low;
}

// Where in the user's code something began. Without stacks, `function` is the operator or range around it.
struct Site {
  TextId source = 0;
  TextId function = 0;
};

// A node in the tree of nested ranges, Python calls and operators.
struct Scope {
  ScopeId parent = 0;
  TextId name = 0;
  TextId shapes = 0;
  trace::Category category = trace::Category::Other;
};

struct StackFrame {
  trace::FrameId parent = 0;
  TextId name = 0;
  TextId source = 0;
};

struct StepSpan {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::int64_t number = 0;
};

struct HostSpan {
  std::int64_t start = 0;
  std::int64_t duration = 0;
  std::uint64_t correlation = 0;
  TextId name = 0;
  TextId source = 0;
  TextId detail = 0;  // an operator's shapes, or the function of a compiled region
  trace::FrameId frame = 0;
  std::uint32_t row = 0;
  trace::Category category = trace::Category::Other;
  bool timed = true;

  [[nodiscard]] std::int64_t end() const { return start + duration; }
  [[nodiscard]] bool is_call() const {
    return category == trace::Category::RuntimeCall || category == trace::Category::DriverCall;
  }
  // Outer spans first. Old traces have whole microseconds, so ties are common; the category settles them.
  bool operator<(const HostSpan& other) const {
    return std::tie(start, other.duration, other.category) < std::tie(other.start, duration, category);
  }
};

struct HostVisit {
  HostSpan span;
  SiteId site = 0;
  std::int32_t step = kNoStep;  // an index into steps()
  bool outermost = false;       // an operator or a call that lies in no other
  // Known on leaving:
  std::int64_t self_ns = 0;       // without the operators, ranges and calls inside
  std::int64_t exclusive_ns = 0;  // without Python calls either
  ScopeId scope = 0;              // only in a trace with no GPU work
};

struct Launch {
  std::uint64_t correlation = 0;  // 0: the trace does not hold the call
  std::int64_t start = 0;
  std::int64_t end = 0;
  SiteId site = 0;
  ScopeId scope = 0;
  trace::FrameId frame = 0;
  std::int32_t step = kNoStep;
  bool before_trace = false;  // it was already queued when recording began
  bool after_sync = false;    // the first since the host last waited for the GPU

  bool operator<(const Launch& other) const { return correlation < other.correlation; }
};

struct GpuWork {
  std::int64_t start = 0;
  std::int64_t duration = 0;
  std::int64_t bytes = 0;
  TextId name = 0;
  TextId source = 0;
  TextId group = 0;          // a collective's process group
  std::uint32_t stream = 0;  // an index into streams()
  trace::Category category = trace::Category::Kernel;
  bool timed = true;
  bool skewed = false;  // it seems to start before its launch
  Launch launch{};

  [[nodiscard]] std::int64_t end() const { return start + duration; }
  bool operator<(const GpuWork& other) const { return start < other.start; }
};

// What a name means, worked out once.
struct Meaning {
  CallKind call = CallKind::Other;
  bool step = false;
  bool communication = false;
  bool host_collective = false;
  bool data_loading = false;
  bool garbage_collection = false;
  bool cache_lookup = false;
  bool compiled_region = false;
  bool pageable = false;
  Site python_site{};
};

class Visitor {
 public:
  virtual ~Visitor() = default;
  virtual void enter(const HostVisit& /*visit*/) {}  // in order of start
  virtual void leave(const HostVisit& /*visit*/) {}
  virtual void gpu(const GpuWork& /*work*/) {}  // in order of start, after all host spans
};

class Timeline final : public trace::Sink {
 public:
  // With a `step_name`, ranges of that name are the steps, in place of ProfilerStep#N.
  Timeline(std::optional<std::string> step_name, bool keep_shapes)
      : step_name_(std::move(step_name)), keep_shapes_(keep_shapes) {}

  void event(const trace::Event& event) override;
  void frame(const trace::Frame& frame) override;
  void track(const trace::Track& track) override;
  void end(const trace::TraceInfo& info) override;

  // Once, after `end`.
  void walk(std::span<Visitor* const> visitors);

  [[nodiscard]] const trace::TraceInfo& info() const { return info_; }
  [[nodiscard]] const std::string& text(TextId id) const { return texts_[id]; }
  [[nodiscard]] const Meaning& meaning(TextId name) const { return meanings_[name]; }
  [[nodiscard]] const Site& site(SiteId id) const { return sites_[id]; }
  [[nodiscard]] const std::vector<Scope>& scopes() const { return scopes_; }
  [[nodiscard]] const std::vector<StepSpan>& steps() const { return steps_; }
  [[nodiscard]] const std::vector<std::pair<std::int64_t, std::int64_t>>& streams() const {
    return streams_.keys;
  }
  // The pid and the real thread of a HostSpan's `row`, which may be a side row. kerntap's steps have thread
  // 0.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> thread_of(std::uint32_t row) const;
  // Innermost first.
  [[nodiscard]] std::vector<StackFrame> stack(trace::FrameId innermost) const;
  [[nodiscard]] const std::map<std::string, std::int64_t>& peak_memory() const { return peak_memory_; }
  [[nodiscard]] bool has_gpu_work() const { return !streams_.keys.empty(); }
  [[nodiscard]] std::int64_t wall_ns() const { return first_ns_ ? last_ns_ - *first_ns_ : 0; }
  [[nodiscard]] std::int64_t first_pid() const { return rows_.keys.empty() ? 0 : rows_.keys.front().first; }

 private:
  class HostWalk;

  // Numbers pairs of a pid and a tid.
  struct Rows {
    using Key = std::pair<std::int64_t, std::int64_t>;
    std::vector<Key> keys;
    std::map<Key, std::uint32_t> indices;
    std::uint32_t latest = 0;

    std::uint32_t index(Key key);
  };

  struct ByCorrelation {
    GpuWork work;
    bool operator<(const ByCorrelation& other) const { return work.launch < other.work.launch; }
  };

  TextId name_id(std::string_view name);
  void add_host(const trace::Event& event, std::int64_t duration);
  void add_gpu(const trace::Event& event, std::int64_t duration);
  void add_memory(const trace::Event& event);
  SiteId site_id(Site site);
  SiteId site_from_stack(TextId source, trace::FrameId frame);
  [[nodiscard]] std::int32_t step_at(std::int64_t time) const;
  void walk_gpu(Sorter<Launch>& launches, std::span<Visitor* const> visitors);

  std::optional<std::string> step_name_;
  bool keep_shapes_;
  trace::TraceInfo info_;
  std::uint64_t untimed_gpu_work_ = 0;
  Interner texts_;
  std::vector<Meaning> meanings_;
  std::vector<bool> understood_;
  Rows rows_;
  Rows streams_;
  std::map<Rows::Key, std::int64_t> real_tids_;  // of side rows
  Sorter<HostSpan> host_;
  Sorter<ByCorrelation> gpu_;
  std::vector<StepSpan> steps_;
  std::unordered_map<trace::FrameId, StackFrame> frames_;
  std::vector<Site> sites_ = {Site{}};
  std::unordered_map<std::uint64_t, SiteId> site_ids_ = {{0, 0}};
  std::unordered_map<std::uint64_t, SiteId> sites_by_stack_;
  std::unordered_map<TextId, TextId> functions_;  // by source, where the event itself names one
  std::vector<Scope> scopes_ = {Scope{}};
  std::map<std::string, std::int64_t> peak_memory_;
  std::optional<std::int64_t> first_ns_;
  std::int64_t last_ns_ = 0;
};

}  // namespace kerntap::analysis
