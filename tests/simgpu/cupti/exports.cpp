// CUPTI's functions, each with the rules of NVIDIA's headers and manual. Compiled for CUDA 13 and for 12.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <string>

#include "cupti/cupti.hpp"
#include "program.hpp"
#include "switches.hpp"

namespace simgpu {

Client client;

bool Client::traces_anything() const {
  return std::ranges::any_of(kinds, [](const std::atomic<bool>& kind) { return kind.load(); });
}

void Client::detach() {
  callback = nullptr;
  for (auto& kind : kinds) kind = false;
  for (int domain = 0; domain < CUPTI_CB_DOMAIN_SIZE; ++domain) {
    callbacks.set_all(static_cast<CUpti_CallbackDomain>(domain), false);
    api_records.set_all(static_cast<CUpti_CallbackDomain>(domain), false);
  }
}

std::uint32_t cupti_version() {
  const std::int64_t chosen = switches().cupti_version;
  if (chosen != 0) return chosen;
  return SIMGPU_CUDA_MAJOR == 13 ? CUPTI_API_VERSION : 28;
}

namespace {

void check_process_and_thread(const char* function) {
  if (forked_after_initialization()) forbid(function, "in a child forked after CUDA was initialised");
  if (switches().init_ns != 0 && this_thread().inside == Inside::Program && driver_is_starting_elsewhere())
    forbid(function, "from a second thread before a context exists");
}

}  // namespace

CUptiResult enter(const char* function) {
  check_process_and_thread(function);
  if (this_thread().inside == Inside::BufferRequest)
    forbid(function, "from a callback that holds CUPTI's lock");
  for (const auto& [name, error] : switches().fail) {
    if (std::string_view(function).starts_with(name)) return static_cast<CUptiResult>(error);
  }
  if (client.dead) return CUPTI_ERROR_NOT_INITIALIZED;
  return attach(recorder()) ? CUPTI_SUCCESS : CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
}

std::unique_lock<std::recursive_mutex> callback_lock() {
  static std::recursive_mutex mutex;
  return switches().callback_lock ? std::unique_lock(mutex) : std::unique_lock<std::recursive_mutex>();
}

namespace {

constexpr int kMaxFlushesInTeardown = 100;

std::string& subscriber_name = *new std::string;
std::mutex subscription;
std::mutex callback_table;  // only ever tried: CUPTI's functions on it are not thread-safe

CUptiResult subscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* user_data,
                      const CUpti_SubscriberParams& params) {
  if (handle == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  const std::lock_guard lock(subscription);
  const std::string& holder = switches().subscriber.empty() ? subscriber_name : switches().subscriber;
  if (!holder.empty()) {
    if (params.oldSubscriberName != nullptr) {
      std::snprintf(params.oldSubscriberName, params.oldSubscriberSize, "%s", holder.c_str());
    }
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  }
  subscriber_name = params.subscriberName != nullptr ? params.subscriberName : "an unnamed subscriber";
  client.user_data = user_data;
  client.callback = callback;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&client);
  return CUPTI_SUCCESS;
}

void unsubscribe() {
  const std::lock_guard lock(subscription);
  subscriber_name.clear();
  client.callback = nullptr;
}

const char* callback_name(CUpti_CallbackDomain domain, std::uint32_t id) {
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
    switch (id) {
#include "runtime_names.inc"
      default:
        break;
    }
  } else if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    switch (id) {
#include "driver_names.inc"
      default:
        break;
    }
  }
  return nullptr;
}

// CUPTI 12.9 ends where CUDA 13's ids begin.
bool knows(CUpti_CallbackDomain domain, std::uint32_t id) {
  // Later versions have ids that these headers lack.
  if (cupti_version() >= 130200 && domain <= CUPTI_CB_DOMAIN_RUNTIME_API)
    return id > 0 && id < kMaxCallbackId;
  const bool old = cupti_version() < 130000;
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
    return id > 0 && id < (old ? CUPTI_RUNTIME_TRACE_CBID_cudaMemPrefetchBatchAsync_v13000
                               : CUPTI_RUNTIME_TRACE_CBID_SIZE);
  }
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    return id > 0 &&
           id < (old ? CUPTI_DRIVER_TRACE_CBID_cuMemPrefetchBatchAsync : CUPTI_DRIVER_TRACE_CBID_SIZE);
  }
  return domain > CUPTI_CB_DOMAIN_INVALID && domain < CUPTI_CB_DOMAIN_SIZE && id < kMaxCallbackId;
}

template <class Change>
CUptiResult change_callbacks(CUpti_SubscriberHandle handle, Change change) {
  if (handle != reinterpret_cast<CUpti_SubscriberHandle>(&client)) return CUPTI_ERROR_INVALID_PARAMETER;
  const auto callbacks_are_out = callback_lock();
  const std::unique_lock lock(callback_table, std::try_to_lock);
  if (!lock) forbid("enabling callbacks", "on two threads at once");
  change();
  return CUPTI_SUCCESS;
}

CUptiResult set_kind(CUpti_ActivityKind kind, bool enable) {
  if (kind <= CUPTI_ACTIVITY_KIND_INVALID || kind >= CUPTI_ACTIVITY_KIND_COUNT)
    return CUPTI_ERROR_INVALID_KIND;
  if (!switches().subscriber.empty()) forbid("tracing activity", "while another tool owns CUPTI");
  if (enable && kind == CUPTI_ACTIVITY_KIND_KERNEL)
    forbid("CUPTI_ACTIVITY_KIND_KERNEL", "serialises kernels");
  const bool kernels = kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  if (!enable && kernels && switches().disable_deadlocks && cupti_version() < 130001)
    forbid("disabling CONCURRENT_KERNEL", "can deadlock before CUPTI 13.0 Update 1");
  const auto lock = callback_lock();
  if (enable) client.has_enabled_a_kind = true;
  if (enable && kernels && client.first_traced_kernels == 0) client.first_traced_kernels = now();
  if (kind == CUPTI_ACTIVITY_KIND_RUNTIME) client.api_records.set_all(CUPTI_CB_DOMAIN_RUNTIME_API, enable);
  if (kind == CUPTI_ACTIVITY_KIND_DRIVER) client.api_records.set_all(CUPTI_CB_DOMAIN_DRIVER_API, enable);
  client.kinds.at(kind) = enable;
  if (!enable && switches().disable_loses) buffers::never_finish(kind);
  if (enable && kind == CUPTI_ACTIVITY_KIND_MEMSET && switches().fatal_in_enable) fail_fatally();
  return CUPTI_SUCCESS;
}

CUptiResult set_api_record(CUpti_CallbackDomain domain, std::uint32_t id, bool enable) {
  if (!knows(domain, id)) return CUPTI_ERROR_INVALID_PARAMETER;
  client.api_records.at(domain, id) = enable;
  return CUPTI_SUCCESS;
}

const char* error_name(int code) {
  switch (code) {
#include "cupti_errors.inc"
    default:
      return nullptr;
  }
}

}  // namespace
}  // namespace simgpu

using namespace simgpu;

extern "C" {

ToolActivity simgpu_tool_activity() {
  return {client.callback_count, client.record_count, client.traces_anything()};
}

CUptiResult cuptiGetVersion(uint32_t* version) {
  *version = cupti_version();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  *text = error_name(result);
  return *text != nullptr ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  *name = knows(domain, id) ? callback_name(domain, id) : nullptr;
  return *name != nullptr ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetTimestamp(uint64_t* time) {
  check_process_and_thread(__func__);
  const CUpti_TimestampCallbackFunc clock = client.clock;
  *time = clock != nullptr ? clock() : now();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* user_data) {
  SIMGPU_ENTER();
  return subscribe(handle, callback, user_data, {});
}

#if SIMGPU_CUDA_MAJOR >= 13
CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* user_data,
                              CUpti_SubscriberParams* params) {
  SIMGPU_ENTER();
  if (params != nullptr && params->structSize < sizeof *params) return CUPTI_ERROR_INVALID_PARAMETER;
  return subscribe(handle, callback, user_data, params != nullptr ? *params : CUpti_SubscriberParams{});
}
#endif

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  SIMGPU_ENTER();
  if (!knows(domain, id)) return CUPTI_ERROR_INVALID_PARAMETER;
  return change_callbacks(handle, [&] { client.callbacks.at(domain, id) = enable != 0; });
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  SIMGPU_ENTER();
  if (!knows(domain, 1)) return CUPTI_ERROR_INVALID_PARAMETER;
  return change_callbacks(handle, [&] { client.callbacks.set_all(domain, enable != 0); });
}

CUptiResult cuptiEnableAllDomains(uint32_t enable, CUpti_SubscriberHandle handle) {
  SIMGPU_ENTER();
  return change_callbacks(handle, [&] {
    for (int domain = 0; domain < CUPTI_CB_DOMAIN_SIZE; ++domain) {
      client.callbacks.set_all(static_cast<CUpti_CallbackDomain>(domain), enable != 0);
    }
  });
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  SIMGPU_ENTER();
  const CUptiResult result = cuptiEnableAllDomains(0, handle);
  if (result == CUPTI_SUCCESS) unsubscribe();
  return result;
}

CUptiResult cuptiFinalize() {
  SIMGPU_ENTER();
  unsubscribe();
  client.detach();
  if (buffers::have_callbacks()) buffers::flush(true);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  SIMGPU_ENTER();
  if (client.traces_anything()) forbid(__func__, "while tracing");
  client.clock = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t* size, void* value) {
  SIMGPU_ENTER();
  if (size == nullptr || value == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  if (*size == 0) return CUPTI_ERROR_PARAMETER_SIZE_NOT_SUFFICIENT;
  const bool flag = *static_cast<const std::uint8_t*>(value) != 0;
  if (attribute == CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER) buffers::attributes.zeroed = flag;
  if (attribute == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER) {
    if (cupti_version() < 21) return CUPTI_ERROR_INVALID_PARAMETER;
    buffers::set_per_thread(flag);
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  SIMGPU_ENTER();
  if (request == nullptr || complete == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  buffers::register_callbacks(request, complete);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  SIMGPU_ENTER();
  return set_kind(kind, true);
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  SIMGPU_ENTER();
  return set_kind(kind, false);
}

// The simulated CUPTI traces all contexts or none.
CUptiResult cuptiActivityEnableContext(CUcontext /*context*/, CUpti_ActivityKind kind) {
  return cuptiActivityEnable(kind);
}

CUptiResult cuptiActivityDisableContext(CUcontext /*context*/, CUpti_ActivityKind kind) {
  return cuptiActivityDisable(kind);
}

// It writes no records of CUDA events, so there are none to add a time to.
CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t /*enable*/) { return enter(__func__); }

// Every error is returned by the call that met it.
CUptiResult cuptiGetLastError() { return CUPTI_SUCCESS; }

CUptiResult cuptiActivityEnableAndDump(CUpti_ActivityKind kind) {
  SIMGPU_ENTER();
  if (!buffers::have_callbacks()) return CUPTI_ERROR_UNKNOWN;
  const CUptiResult result = set_kind(kind, true);
  if (kind == CUPTI_ACTIVITY_KIND_DEVICE && driver_is_initialized()) record_devices();
  return result;
}

CUptiResult cuptiActivityEnableAllSyncRecords(uint8_t enable) {
  SIMGPU_ENTER();
  client.only_finished_queries = enable == 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t enable) {
  SIMGPU_ENTER();
  return set_api_record(CUPTI_CB_DOMAIN_RUNTIME_API, id, enable != 0);
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) {
  SIMGPU_ENTER();
  return set_api_record(CUPTI_CB_DOMAIN_DRIVER_API, id, enable != 0);
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  if (forked_after_initialization()) {
    std::fputs("simgpu: cuptiActivityFlushAll hangs in a forked child\n", stderr);
    while (true) pause();
  }
  SIMGPU_ENTER();
  if (this_thread().inside == Inside::BufferCompletion) forbid(__func__, "from a buffer callback");
  if (this_thread().inside == Inside::ResourceCallback) forbid(__func__, "from a resource callback");
  static std::atomic<int> in_teardown{0};
  if (switches().teardown && exit_time() != 0 && ++in_teardown > kMaxFlushesInTeardown)
    forbid(__func__, "again and again while the driver tears down");
  if (!buffers::have_callbacks()) return CUPTI_ERROR_INVALID_OPERATION;
  const auto lock = callback_lock();
  const std::uint64_t start = now();
  sleep_until(start + switches().flush_ns);
  buffers::flush((flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != 0);
  if (switches().flush_records) recorder().overhead(CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH, start);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, uint32_t /*stream*/, size_t* dropped) {
  SIMGPU_ENTER();
  if (dropped == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *dropped = buffers::take_dropped();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid_size, CUpti_Activity** record) {
  if (buffer == nullptr || record == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  auto* next =
      *record == nullptr ? buffer : reinterpret_cast<std::uint8_t*>(*record) + record_size((*record)->kind);
  const std::size_t offset = next - buffer;
  if (offset + sizeof(CUpti_Activity) > valid_size) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  const std::size_t size = record_size(reinterpret_cast<CUpti_Activity*>(next)->kind);
  if (size == 0) return CUPTI_ERROR_INVALID_KIND;
  if (offset + size > valid_size) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

}  // extern "C"
