#include "interpose/sources/cuda/cupti/callbacks.hpp"

#include <algorithm>

#include "interpose/core/cycles.hpp"
#include "interpose/sources/cuda/call_table.hpp"
#include "interpose/sources/cuda/cuda_calls.hpp"
#include "interpose/sources/cuda/cupti/activity.hpp"
#include "interpose/sources/cuda/cupti/libcupti.hpp"
#include "interpose/sources/cuda/recent_calls.hpp"

// NVIDIA defines a struct only for calls that have parameters; the others stay incomplete.
#define KERNTAP_DECLARE_RUNTIME(function, suffix, version, count, kind) \
  struct function##suffix##_##version##_params_st;
#define KERNTAP_DECLARE_DRIVER(function, suffix, kind) struct function##suffix##_params_st;
KERNTAP_RUNTIME_CALLS(KERNTAP_DECLARE_RUNTIME)
KERNTAP_DRIVER_CALLS(KERNTAP_DECLARE_DRIVER)

namespace kerntap::interpose::cupti {
namespace {

using runtime::CallDetails;
using runtime::CallKind;

struct Entry {
  runtime::CallSpec spec;
  CallDetails (*details)(const void* params);
};

// A batch's `count` is not a size, so of the calls that submit work only the stream is read.
template <class Params, CallKind Kind>
CallDetails read_details(const void* params) {
  CallDetails details;
  if constexpr (requires { sizeof(Params); }) {
    if (params != nullptr) details = runtime::details_of(*static_cast<const Params*>(params));
  }
  if (Kind == CallKind::Submit) details.bytes = CallDetails::kUnknown;
  return details;
}

#define KERNTAP_RUNTIME_ENTRY(function, suffix, version, kind, Params)                               \
  Entry{{#function, CUPTI_RUNTIME_TRACE_CBID_##function##suffix##_##version, CallKind::kind, false}, \
        read_details<Params, CallKind::kind>},
#define KERNTAP_TYPED(function, suffix, version, count, kind) \
  KERNTAP_RUNTIME_ENTRY(function, suffix, version, kind, function##suffix##_##version##_params_st)
#define KERNTAP_UNTYPED(function, suffix, version, count, kind) \
  KERNTAP_RUNTIME_ENTRY(function, suffix, version, kind, Unread)
#define KERNTAP_DRIVER(function, suffix, kind)                                         \
  Entry{{#function, CUPTI_DRIVER_TRACE_CBID_##function##suffix, CallKind::kind, true}, \
        read_details<function##suffix##_params_st, CallKind::kind>},
#define KERNTAP_NUMBERED(function, id, kind, is_driver) \
  Entry{{#function, id, CallKind::kind, is_driver}, read_details<Unread, CallKind::kind>},

struct Unread;
// clang-format off
constexpr Entry kEntries[] = {
    KERNTAP_RUNTIME_CALLS(KERNTAP_TYPED)
    KERNTAP_CHANGED_RUNTIME_CALLS(KERNTAP_UNTYPED)
    KERNTAP_COMPILER_LAUNCHES(KERNTAP_UNTYPED)
    KERNTAP_OLDER_RUNTIME_IDS(KERNTAP_UNTYPED)
    KERNTAP_DRIVER_CALLS(KERNTAP_DRIVER)
    KERNTAP_NEWER_IDS(KERNTAP_NUMBERED)
};
// clang-format on

// One more than each entry's position, by domain and id.
constexpr std::size_t kIdLimit = 1024;
constexpr auto kPositions = [] {
  std::array<std::array<std::uint16_t, kIdLimit>, 2> positions{};
  std::uint16_t position = 0;
  for (const Entry& entry : kEntries)
    positions.at(entry.spec.is_driver ? 1 : 0).at(entry.spec.callback_id) = ++position;
  return positions;
}();

constinit std::atomic<std::uint32_t> generation{1};
constinit std::atomic<bool> ignored{false};
constinit std::atomic<bool> context_seen{false};

void switch_callbacks(CUpti_SubscriberHandle subscriber, bool control, bool on) {
  for (const Entry& entry : kEntries) {
    if (runtime::is_always_watched(entry.spec.kind) != control) continue;
    // An older CUPTI refuses the ids that it does not know, which is harmless.
    library.cuptiEnableCallback(
        on ? 1 : 0, subscriber,
        entry.spec.is_driver ? CUPTI_CB_DOMAIN_DRIVER_API : CUPTI_CB_DOMAIN_RUNTIME_API,
        entry.spec.callback_id);
  }
}

bool is_inside_call(const OpenCall& call) {
  if (call.wrapped || call.owner == nullptr) return call.wrapped;
  return call.generation == generation.load(std::memory_order_relaxed) ||
         runtime::is_always_watched(static_cast<const Entry*>(call.owner)->spec.kind);
}

void on_enter(ThreadState& thread, const Entry& entry, const CUpti_CallbackData& data) {
  const CallDetails details = entry.details(data.functionParams);
  if (!is_inside_call(thread.call)) {
    runtime::enter(thread, entry.spec, details);
    thread.call.owner = &entry;
    thread.call.generation = generation.load(std::memory_order_relaxed);
  }
  const bool names_kernel = entry.spec.kind == CallKind::Launch && entry.spec.is_driver;
  runtime::correlate(thread, entry.spec, data.correlationId, details,
                     names_kernel ? data.symbolName : nullptr);
}

void on_return(ThreadState& thread, const Entry& entry, const CUpti_CallbackData& data) {
  // A call that was under way when callbacks came on began before the cycle, and its work stays out too.
  if (runtime::can_have_gpu_records(entry.spec.kind) && !launch_epochs.get(data.correlationId))
    launch_epochs.set(data.correlationId, 0);
  if (thread.call.owner == &entry) {
    const auto* result = static_cast<const int*>(data.functionReturnValue);
    runtime::leave(thread, entry.spec, result != nullptr ? *result : 0);
  } else if (entry.spec.kind == CallKind::Start && !is_inside_call(thread.call) &&
             !cycles::in_started_cycle()) {
    cycles::start_called();  // the call that started CUDA was entered before there was a subscriber
  }
}

}  // namespace

void on_callback(void* /*user_data*/, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (ignored.load(std::memory_order_relaxed)) return;
  if (domain == CUPTI_CB_DOMAIN_STATE)
    return on_fatal_error(static_cast<const CUpti_StateData*>(data)->notification.message);
  const bool is_driver = domain == CUPTI_CB_DOMAIN_DRIVER_API;
  if ((!is_driver && domain != CUPTI_CB_DOMAIN_RUNTIME_API) || id >= kIdLimit) return;
  const std::uint16_t position = kPositions[is_driver ? 1 : 0][id];
  ThreadState* thread = position != 0 ? thread_state() : nullptr;
  if (thread == nullptr) return;

  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (call.context != nullptr && !context_exists()) context_seen = true;
  (call.callbackSite == CUPTI_API_ENTER ? on_enter : on_return)(*thread, kEntries[position - 1], call);
}

void enable_control_callbacks(CUpti_SubscriberHandle subscriber) {
  library.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR);
  switch_callbacks(subscriber, true, true);
}

void enable_call_callbacks(CUpti_SubscriberHandle subscriber, bool enable) {
  switch_callbacks(subscriber, false, enable);
  if (!enable) ++generation;
}

void enable_api_records(bool enable) {
  if (library.cuptiActivityEnableDriverApi == nullptr || library.cuptiActivityEnableRuntimeApi == nullptr) {
    // Before CUDA 12.5 it is all calls or none.
    for (const auto kind : {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER})
      (enable ? library.cuptiActivityEnable : library.cuptiActivityDisable)(kind);
    return;
  }
  for (const auto& [spec, details] : kEntries) {
    if (!runtime::can_have_gpu_records(spec.kind)) continue;
    (spec.is_driver ? library.cuptiActivityEnableDriverApi : library.cuptiActivityEnableRuntimeApi)(
        spec.callback_id, enable ? 1 : 0);
  }
}

void ignore_callbacks() { ignored = true; }
bool context_exists() { return context_seen.load(std::memory_order_relaxed); }

}  // namespace kerntap::interpose::cupti
