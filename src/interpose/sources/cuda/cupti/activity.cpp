#include "interpose/sources/cuda/cupti/activity.hpp"

#include <cstdlib>
#include <mutex>
#include <new>

#include "interpose/core/cycles.hpp"
#include "interpose/core/segments.hpp"
#include "interpose/core/service_thread.hpp"
#include "interpose/core/session.hpp"
#include "interpose/host/manners.hpp"
#include "interpose/sources/cuda/cupti/buffers.hpp"
#include "interpose/sources/cuda/cupti/callbacks.hpp"
#include "interpose/sources/cuda/cupti/gpu_records.hpp"
#include "interpose/sources/cuda/cupti/libcupti.hpp"
#include "wire/doorbell.hpp"

namespace kerntap::interpose::cupti {
namespace {

constexpr std::int64_t kExitWaitNs = 2 * wire::kSecond;
constexpr std::int64_t kHandOverWaitNs = wire::kSecond / 4;
constexpr const char* kOtherTool =
    "another profiler (such as torch.profiler or Nsight) uses CUPTI, which serves one at a time";

// Never KERNEL, which serialises kernels. Copies and memsets stay on: graphs leak memory without them.
constexpr std::array kKinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                            CUPTI_ACTIVITY_KIND_MEMSET, CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
                            CUPTI_ACTIVITY_KIND_OVERHEAD};

enum class Phase : std::uint8_t { Detached, Attaching, Attached, Left };

// The buffer callbacks take neither lock, so CUPTI may be called under them.
struct State {
  std::mutex switch_mutex;
  std::mutex flush_mutex;
  std::atomic<Phase> phase{Phase::Detached};
  std::atomic<bool> collecting{false};
  std::atomic<bool> other_tool_came{false};
  std::atomic<std::uint32_t> standing_losses{0};
  std::atomic<bool> api_records_on{false};
  bool wanted = false;
  bool devices_dumped = false;
  CUpti_SubscriberHandle subscriber = nullptr;
};
constinit State state;

template <class... Values>
void set_status(const char* format, Values... values) {
  wire::Area& area = session::area();
  std::snprintf(area.gpu.data(), area.gpu.size(), format, values...);
  area.gpu_version.fetch_add(1);
}

template <class... Values>
void step_aside(const char* format, Values... values) {
  state.phase = Phase::Left;
  state.collecting = false;
  state.standing_losses = wire::kGpuUnavailable;
  segments::mark_unsealed(wire::kGpuUnavailable);
  set_status(format, values...);
  session::note("GPU work is not recorded: %s", session::area().gpu.data());
  segments::seal_all();
}

// CUPTI's manual promises correlation ids only while API records are on. Other profilers get them without,
// which is cheaper, so the records go on only once a kernel has come with no id.
void fall_back_on_api_records() {
  if (!ids_were_missing() || state.api_records_on.exchange(true)) return;
  enable_api_records(true);
  session::note(
      "CUPTI left the first kernels without a link to their launch; later ones have it, at a higher cost");
}

// Callbacks go on first and off last, so that every recorded kernel's launch was seen.
void switch_on() {
  enable_call_callbacks(state.subscriber, true);
  fall_back_on_api_records();
  take_clock_pair();
  for (const CUpti_ActivityKind kind : kKinds) {
    const CUptiResult result = library.cuptiActivityEnable(kind);
    if (result == CUPTI_SUCCESS) continue;
    if (kind == kKinds.front()) {
      enable_call_callbacks(state.subscriber, false);
      return step_aside("CUPTI would not trace kernels: %s", library.describe(result));
    }
    session::note("CUPTI would not record activity kind %d: %s", kind, library.describe(result));
  }
  state.collecting = true;
  wire::ring_doorbell(session::area());
}

void switch_off() {
  for (const CUpti_ActivityKind kind : kKinds) library.cuptiActivityDisable(kind);
  if (state.api_records_on.exchange(false)) enable_api_records(false);
  enable_call_callbacks(state.subscriber, false);
  state.collecting = false;
}

class Collection final : public cycles::Source {
 public:
  void update(const cycles::Needs& needs) override {
    const std::lock_guard lock(state.switch_mutex);
    state.wanted = needs.recording;
    if (state.wanted && !state.collecting && state.phase == Phase::Attached) switch_on();
  }
};
constinit Collection collection;

bool subscribe() {
  std::array<char, 128> holder{};
  CUpti_SubscriberParams params{};
  // The size that 13.0 knows, whichever headers this is built with.
  params.structSize = CUPTI_CALLBACK_STRUCT_SIZE(CUpti_SubscriberParams, oldSubscriberSize);
  params.subscriberName = "kerntap";
  params.oldSubscriberName = holder.data();
  params.oldSubscriberSize = holder.size() - 1;
  const CUptiResult result = library.cuptiSubscribe_v2 != nullptr
                                 ? library.cuptiSubscribe_v2(&state.subscriber, on_callback, nullptr, &params)
                                 : library.cuptiSubscribe(&state.subscriber, on_callback, nullptr);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    step_aside("%s%s%s", kOtherTool, holder[0] != '\0' ? ": " : "", holder.data());
  } else if (result != CUPTI_SUCCESS) {
    step_aside("%s failed to start: %s; `kerntap doctor` says which CUPTI suits this driver", library.path,
               library.describe(result));
  }
  return result == CUPTI_SUCCESS;
}

void flush_locked(Flush what) {
  if (!state.devices_dumped && context_exists()) {
    state.devices_dumped = true;
    library.cuptiActivityEnableAndDump(CUPTI_ACTIVITY_KIND_DEVICE);
    library.cuptiActivityDisable(CUPTI_ACTIVITY_KIND_DEVICE);
  }
  take_clock_pair();
  expect_unfinished_records(what == Flush::Forced);
  library.cuptiActivityFlushAll(what == Flush::Forced ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
  expect_unfinished_records(false);
  fall_back_on_api_records();

  std::size_t dropped = 0;
  if (library.cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped) != CUPTI_SUCCESS) {
    segments::mark_unsealed(wire::kGpuDropsUnknown);
  } else if (dropped != 0) {
    count_lost_records(dropped);
  }
}

std::unique_lock<std::mutex> lock_for_flush(std::int64_t timeout_ns) {
  std::unique_lock lock(state.flush_mutex, std::defer_lock);
  wait_for(timeout_ns, [&] { return lock.try_lock(); });
  return lock;
}

// Takes in what the GPU finishes within the time, then the rest. False if CUPTI is no longer ours.
bool leave(std::int64_t timeout_ns) {
  const auto lock = lock_for_flush(timeout_ns);
  if (state.phase.exchange(Phase::Left) != Phase::Attached) return false;
  if (!state.collecting) return true;
  if (!lock) {
    segments::mark_unsealed(wire::kGpuRecordsLate);
    return true;
  }
  const std::uint64_t last = newest_buffer();
  wait_for(timeout_ns, [last] {
    flush_locked(Flush::Finished);
    return buffers_are_back(last);
  });
  flush_locked(Flush::Forced);
  return true;
}

}  // namespace

void attach() {
  const Unnoticed unnoticed;
  Phase detached = Phase::Detached;
  if (!session::start() || !state.phase.compare_exchange_strong(detached, Phase::Attaching)) return;
  if (state.other_tool_came) return step_aside("%s", kOtherTool);
  if (const char* cause = load_library(session::settings().cupti_path.data())) {
    return step_aside("CUPTI was not found (%s); name it with --cupti, or see `kerntap doctor`", cause);
  }
  if (!subscribe()) return;
  if (const CUptiResult result =
          library.cuptiActivityRegisterCallbacks(on_buffer_request, on_buffer_complete);
      result != CUPTI_SUCCESS) {
    library.cuptiUnsubscribe(state.subscriber);
    return step_aside("CUPTI would not take buffers: %s", library.describe(result));
  }
  // Since 12.9, CUPTI would report each query of an unfinished event or stream as a wait for it.
  if (library.cuptiActivityEnableAllSyncRecords != nullptr) library.cuptiActivityEnableAllSyncRecords(0);
  enable_control_callbacks(state.subscriber);
  set_status("%s", "traced");
  // Registered after CUPTI's own exit handlers, so it runs before them.
  std::atexit([] { finish(kExitWaitNs); });
  state.phase = Phase::Attached;
  cycles::add_source(collection);
  service_thread::start();
}

void yield_to_other_tool() {
  const Unnoticed unnoticed;
  state.other_tool_came = true;
  if (state.phase != Phase::Attached || !leave(kHandOverWaitNs)) return;
  const std::lock_guard lock(state.switch_mutex);
  if (state.collecting) {
    switch_off();
    library.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);  // it must not be handed our buffers
  }
  library.cuptiUnsubscribe(state.subscriber);
  step_aside("%s", kOtherTool);
}

void on_fatal_error(const char* message) {
  step_aside("CUPTI stopped after a fatal error: %s", message != nullptr ? message : "no reason given");
}

bool is_collecting() { return state.collecting; }

bool flush(Flush what) {
  if (!state.collecting) return false;
  const Unnoticed unnoticed;
  const auto lock = lock_for_flush(kHandOverWaitNs);
  if (!lock || state.phase != Phase::Attached) return false;
  flush_locked(what);
  return true;
}

void rest_if_unneeded() {
  const std::scoped_lock lock(state.flush_mutex, state.switch_mutex);
  if (!state.wanted && state.collecting && state.phase == Phase::Attached && segments::newest_unsealed() == 0)
    switch_off();
}

void finish(std::int64_t timeout_ns) {
  const Unnoticed unnoticed;
  if (state.phase != Phase::Attached || !leave(timeout_ns)) return;
  ignore_callbacks();
  state.collecting = false;
  segments::seal_all();
}

std::uint32_t standing_losses() { return state.standing_losses; }

// CUPTI's threads are gone and its locks may be held, so the child of an attached process never calls it.
void after_fork() {
  const bool was_attached = state.phase != Phase::Detached;
  new (&state) State;
  if (!was_attached) return;
  state.phase = Phase::Left;
  ignore_callbacks();
  abandon_gpu_records();
}

}  // namespace kerntap::interpose::cupti
