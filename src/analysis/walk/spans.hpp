// What a walk over a trace shows its visitors.
#pragma once

#include <cstdint>
#include <optional>
#include <tuple>

#include "analysis/walk/formulas.hpp"
#include "analysis/walk/module_tree.hpp"
#include "analysis/walk/names.hpp"
#include "support/interner.hpp"
#include "trace/event.hpp"

namespace kerntap::analysis {

using TextId = Interner::Id;
using SiteId = std::uint32_t;   // 0: unknown
using ScopeId = std::uint32_t;  // 0: the root
using CostId = std::uint32_t;   // 0: none
inline constexpr std::int32_t kNoStep = -1;

constexpr std::uint64_t pair_key(std::uint32_t high, std::uint32_t low) {
  return std::uint64_t{high} << 32U | low;
}

// Where in the user's code something began. Without stacks, `function` is the operator or range around it.
struct Site {
  TextId source = 0;
  TextId function = 0;
};

// An operator with a formula, and one set of inputs.
struct CostedCall {
  TextId name = 0;
  TextId shapes = 0;
  Cost cost{};
  auto operator<=>(const CostedCall&) const = default;
};

// A node in the tree of nested ranges, Python calls and operators.
struct Scope {
  ScopeId parent = 0;
  TextId name = 0;
  TextId shapes = 0;
  ModuleId module = 0;  // these three are as in HostVisit
  CostId cost = 0;
  bool in_backward = false;
  trace::Category category = trace::Category::Other;
  auto operator<=>(const Scope&) const = default;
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
  std::uint32_t row = 0;
  bool by_kerntap = false;       // not a range of the program's
  bool is_first = false;         // a process's first, which does much for the first time
  std::int64_t start_up_ns = 0;  // the part at its start that came before the program's loop
};

// Why a visitor does not count an event.
enum class Omission : std::uint8_t {
  None,
  WarmUp,    // --skip-steps
  Repeated,  // an earlier dump of the flight recorder holds it too
};

struct CollectiveCall {
  TextId name = 0;
  TextId group = 0;
  TextId element_type = 0;
  std::int64_t group_size = 0;  // these are 0 where the trace does not say
  std::int64_t sequence = 0;
  std::int64_t elements = 0;
};

struct HostSpan {
  std::int64_t start = 0;
  std::int64_t duration = 0;
  std::uint64_t correlation = 0;  // for anything but a call, its external id
  TextId name = 0;
  TextId source = 0;
  TextId detail = 0;  // an operator's shapes, or the function of a compiled region
  trace::FrameId frame = 0;
  std::uint32_t row = 0;
  std::int32_t sequence = -1;  // autograd's
  std::uint32_t collective = 0;
  std::uint32_t in_model = 0;        // a module call's InstanceId, or an operator's CostId
  std::uint32_t forward_thread = 0;  // PyTorch's own id
  trace::Category category = trace::Category::Other;
  bool timed = true;
  bool is_backward = false;
  bool unfinished = false;

  [[nodiscard]] std::int64_t end() const { return start + duration; }
  [[nodiscard]] bool is_call() const {
    return category == trace::Category::RuntimeCall || category == trace::Category::DriverCall;
  }
  // Outer spans first. Old traces have whole microseconds, so ties are common; the category settles them.
  // Of two operators alike in all that, the one that began first has the lower id.
  bool operator<(const HostSpan& other) const {
    return std::tie(start, other.duration, other.category, correlation) <
           std::tie(other.start, duration, category, other.correlation);
  }
};

// What a thread is busy with inside a span. From Loading on, the spans further inside do not change it.
enum class Activity : std::uint8_t {
  Outside,  // only in ranges and Python calls
  Operator,
  Loading,  // a DataLoader with no workers
  AwaitingBatch,
  Call,
  Communication,
  GarbageCollection,
  Compilation,
};

using CallNumber = std::uint32_t;  // CUDA calls in the order of the walk; 0: none

struct HostVisit {
  HostSpan span;
  std::uint32_t thread = 0;  // the same for all rows of a real thread
  SiteId site = 0;
  std::int32_t step = kNoStep;  // an index into steps()
  bool outermost = false;       // an operator or a call that lies in no other
  bool continued = false;       // an earlier dump counted it, and only the rest of its time is here
  bool in_backward = false;
  Activity activity = Activity::Outside;
  TextId activity_name = 0;  // of the span that set it. Outside, the innermost that is no step
  SiteId activity_site = 0;
  SiteId inner_site = 0;  // for the time and the spans inside that have no source of their own
  CallNumber call = 0;    // the outermost call that it is, or lies in
  ModuleId module = 0;  // the innermost that it is, or lies in. In the backward pass, its forward operator's
  CostId cost = 0;      // of the operator with a formula that it is, or lies in
  // Known on leaving:
  bool is_costed = false;         // it is that operator, and so its cost counts
  std::int64_t self_ns = 0;       // without the operators, ranges and calls inside
  std::int64_t exclusive_ns = 0;  // without Python calls either
  ScopeId scope = 0;              // only in a trace with no GPU work
};

// An allocation, a release (negative bytes), or a request that ran out of memory.
struct MemoryChange {
  enum class Allocator : std::uint8_t { PyTorch, Cuda };
  static constexpr std::int32_t kHost = -1;
  static constexpr std::int64_t kUnknown = -1;

  std::int64_t time = 0;
  std::int64_t bytes = 0;
  std::int64_t address = 0;           // 0: unknown
  std::int64_t allocated = kUnknown;  // the allocator's totals on that device, afterwards
  std::int64_t reserved = kUnknown;
  std::int32_t device = kHost;
  std::uint32_t row = 0;
  TextId source = 0;
  trace::FrameId frame = 0;
  InstanceId instance = 0;
  TextId operator_name = 0;
  Allocator allocator = Allocator::PyTorch;
  bool began_earlier = false;  // a block that was live when the cycle began
  bool has_failed = false;
  // Set by the walk:
  bool is_omitted = false;  // it only says which blocks are live later
  SiteId site = 0;
  ModuleId module = 0;

  bool operator<(const MemoryChange& other) const {
    return std::tie(time, other.began_earlier) < std::tie(other.time, began_earlier);
  }
};

// A thread, seen from outside while it made no event.
struct HostSample {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::uint32_t thread = 0;
  std::optional<std::uint32_t> gil_holder{};
  SiteId site = 0;
  trace::FrameId frame = 0;
  trace::ThreadState state = trace::ThreadState::Unknown;
};

struct Launch {
  std::uint64_t correlation = 0;  // 0: the trace does not hold the call
  std::int64_t start = 0;
  std::int64_t end = 0;
  SiteId site = 0;
  ScopeId scope = 0;
  trace::FrameId frame = 0;
  std::int32_t step = kNoStep;
  CallNumber call = 0;
  bool before_trace = false;      // it was already queued when recording began
  bool after_sync = false;        // the first since the host last waited for the GPU
  bool is_first_of_cost = false;  // the first in a call of its scope's costed operator
  Omission omission = Omission::None;

  bool operator<(const Launch& other) const {
    return std::tie(correlation, start) < std::tie(other.correlation, other.start);
  }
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
  bool skewed = false;               // it seems to start before its launch
  bool has_captured_module = false;  // it is a graph's node, and `module` is that of its capture
  ModuleId module = 0;               // an InstanceId until the walk
  Launch launch{};

  [[nodiscard]] std::int64_t end() const { return start + duration; }
  bool operator<(const GpuWork& other) const {
    return std::tie(start, duration, launch.correlation) <
           std::tie(other.start, other.duration, other.launch.correlation);
  }
};

// What a call waits for, or makes a stream wait for, as CUPTI recorded it. Streams are indices into
// streams().
struct GpuSync {
  Launch call;
  std::optional<std::uint32_t> stream{};
  std::optional<std::uint32_t> event_stream{};
  std::uint64_t event_record = 0;  // the correlation id of the call that recorded the event
};

// What a name means, worked out once.
struct Meaning {
  std::uint64_t hash = 0;
  CallKind call = CallKind::Other;
  bool step = false;
  bool communication = false;  // known only for the name of a kernel
  bool operator_echo = false;
  bool backward_wrapper = false;
  bool host_collective = false;
  Activity activity = Activity::Outside;  // where the name alone settles it
  bool module_call = false;
  FormulaId formula = 0;
  bool awaits_device = false;
  bool awaits_collectives = false;  // an operator that may block until one has ended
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
  virtual void gpu(const GpuWork& /*work*/) {}            // in order of start, after all host spans
  virtual void sample(const HostSample& /*sample*/) {}    // among the host spans, in order of start
  virtual void memory(const MemoryChange& /*change*/) {}  // likewise
  // A step may have begun in an earlier dump. Whoever needs steps whole is shown repeated events too.
  [[nodiscard]] virtual bool wants(Omission /*omission*/) const { return false; }
};

inline bool is_shown(Omission omission, const Visitor& visitor) {
  return omission == Omission::None || visitor.wants(omission);
}

// A visitor that follows each thread through all of its time.
class Follower : public Visitor {
 public:
  // From its last such call until `time`, the thread was in that innermost span, or in none.
  virtual void pass(std::uint32_t thread, const HostVisit* innermost, std::int64_t time) = 0;
  virtual void gpu_sync(const GpuSync& sync) = 0;  // after all host spans
  // If so, the span that `pass` is given has its scope.
  [[nodiscard]] virtual bool wants_scopes() const = 0;
  [[nodiscard]] bool wants(Omission /*omission*/) const override { return true; }
};

}  // namespace kerntap::analysis
