// Initialisation, injection, and the path of every call through its callbacks.
#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "driver/machine.hpp"
#include "switches.hpp"

namespace simgpu {
namespace {

std::atomic<Tool*> tool{nullptr};
std::atomic<bool> initialized{false};
std::atomic<bool> forked{false};
std::atomic<std::uint32_t> calls{0};
std::atomic<pthread_t> starting_thread{0};  // until a context exists
std::atomic<std::uint64_t> exiting_since{0};

// Handlers run in reverse, so this one comes before all that a tool has registered so far.
void watch_for_exit() {
  std::atexit([] {
    if (exiting_since == 0) exiting_since = now();
  });
}

// The callbacks of one launch, the runtime's and the driver's, are all bad or all good.
const char* symbol_for_callbacks(const char* symbol, bool is_outermost) {
  static std::atomic<std::int64_t> launches{0};
  const Switches& faults = switches();
  if (faults.no_symbol_names) return nullptr;
  if (faults.bad_symbol_names == 0 || symbol == nullptr) return symbol;
  if (is_outermost) this_thread().bad_symbol = ++launches % faults.bad_symbol_names == 0;
  return this_thread().bad_symbol ? reinterpret_cast<const char*>(alignof(void*)) : symbol;
}

void inject() {
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  void* library = path != nullptr ? dlopen(path, RTLD_NOW) : nullptr;
  void* function = library != nullptr ? dlsym(library, "InitializeInjection") : nullptr;
  if (function == nullptr) return;
  const InsideScope scope(Inside::Injection);
  reinterpret_cast<int (*)()>(function)();
}

void initialize() {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  starting_thread = pthread_self();
  inject();
  sleep_until(now() + switches().init_ns);
  watch_for_exit();
  initialized = true;
  if (Tool* listener = tool) listener->driver_initialized();
}

std::uint32_t next_correlation() {
  const auto first = static_cast<std::uint32_t>(switches().first_correlation);
  const std::uint32_t id = first + calls.fetch_add(1, std::memory_order_relaxed);
  return id != 0 ? id : next_correlation();
}

bool works_uninitialized(std::uint32_t id) {
  return id == CUPTI_DRIVER_TRACE_CBID_cuInit || id == CUPTI_DRIVER_TRACE_CBID_cuDriverGetVersion ||
         id == CUPTI_DRIVER_TRACE_CBID_cuGetErrorName || id == CUPTI_DRIVER_TRACE_CBID_cuGetErrorString ||
         id == CUPTI_DRIVER_TRACE_CBID_cuGetProcAddress_v2;
}

const char* error_name(int code) {
  switch (code) {
#include "driver_errors.inc"
    default:
      return nullptr;
  }
}

struct Version {
  std::string_view name;
  int since;
  const char* symbol;
};

// A function's newest version comes first.
constexpr Version kVersions[] = {
#include "driver_versions.inc"
};

void* exported(const std::string& symbol) {
  static void* const self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return dlsym(self, symbol.c_str());
}

int driver_call(const ApiSite& site, const void* params, const char* symbol, Body body) {
  check_call_is_allowed(site.name);
  if (!driver_is_initialized() && !works_uninitialized(site.id)) return CUDA_ERROR_NOT_INITIALIZED;
  return forked ? body(params) : traced_call(site, params, symbol, body);
}

const char* kernel_name(CUfunction function) {
  return function != nullptr ? reinterpret_cast<Function*>(function)->name.c_str() : nullptr;
}

}  // namespace

bool attach(Tool& candidate) {
  Tool* holder = nullptr;
  return tool.compare_exchange_strong(holder, &candidate) || holder == &candidate;
}

Tool* attached_tool() { return tool.load(std::memory_order_acquire); }
bool driver_is_initialized() { return initialized && !forked; }
bool forked_after_initialization() { return forked; }
std::uint64_t exit_time() { return exiting_since; }

bool driver_is_starting_elsewhere() {
  const pthread_t thread = starting_thread;
  return thread != 0 && thread != pthread_self();
}

void announce_creation(Context& context) {
  starting_thread = 0;
  announce(CUPTI_CBID_RESOURCE_CONTEXT_CREATED, context);
  static std::once_flag first;
  std::call_once(first, watch_for_exit);
}

void announce(CUpti_CallbackIdResource event, Context& context) {
  if (Tool* listener = tool) listener->resource(event, reinterpret_cast<CUcontext>(&context), nullptr);
}

ThreadState& this_thread() {
  thread_local ThreadState state{};
  return state;
}

std::uint64_t now() {
  timespec time{};
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * std::uint64_t{1'000'000'000} + time.tv_nsec;
}

void check_call_is_allowed(const char* name) {
  const Inside inside = this_thread().inside;
  // NVIDIA's CUPTI asks for the driver's private tables from inside an injection, and is told there are none.
  if (inside == Inside::Program || std::strcmp(name, "cuGetExportTable") == 0) return;
  if (inside != Inside::ApiCallback)
    forbid(name, "from an injection, a buffer or resource callback, or a host function");
  const bool synchronizes =
      std::strstr(name, "Synchronize") != nullptr && std::strstr(name, "Event") == nullptr;
  if (!synchronizes) forbid(name, "from an API callback");
}

int traced_call(const ApiSite& site, const void* params, const char* symbol, Body body) {
  ThreadState& thread = this_thread();
  const ThreadState outer = thread;
  const bool from_tool = outer.inside != Inside::Program;
  if (outer.correlation == 0 || from_tool || switches().nested_ids) thread.correlation = next_correlation();
  thread.per_thread_stream = site.per_thread_stream;
  if (outer.outermost == nullptr) thread.outermost = &site;

  ApiCall call{&site, params, symbol_for_callbacks(symbol, outer.outermost == nullptr), thread.correlation};
  Tool* listener = from_tool ? nullptr : attached_tool();
  if (listener != nullptr) listener->api(CUPTI_API_ENTER, call);
  call.result = body(params);
  if (listener != nullptr) listener->api(CUPTI_API_EXIT, call);

  thread.correlation = outer.correlation;
  thread.per_thread_stream = outer.per_thread_stream;
  thread.api_recorded = outer.api_recorded;
  thread.outermost = outer.outermost;
  return call.result;
}

int not_simulated(const char* name) {
  std::fprintf(stderr, "simgpu: %s is not simulated\n", name);
  return CUDA_ERROR_NOT_SUPPORTED;
}

SIMGPU_BODY(cuInit) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  require(!forked, CUDA_ERROR_NOT_INITIALIZED);
  require(switches().devices > 0, CUDA_ERROR_NO_DEVICE);
  pthread_once(&once, initialize);
}

SIMGPU_BODY(cuDriverGetVersion) { *p.driverVersion = CUDA_VERSION; }

SIMGPU_BODY(cuGetProcAddress_v2) {
  const auto* found = std::ranges::find_if(kVersions, [&p](const Version& version) {
    return version.name == p.symbol && version.since <= p.cudaVersion;
  });
  *p.pfn = nullptr;
  if (found != std::end(kVersions)) {
    const bool per_thread = (p.flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
    for (const char* suffix : {"_ptsz", "_ptds", ""}) {
      if (*p.pfn == nullptr && (per_thread || *suffix == '\0'))
        *p.pfn = exported(std::string(found->symbol) + suffix);
    }
  }
  if (p.symbolStatus != nullptr)
    *p.symbolStatus = *p.pfn != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

// NVIDIA's own runtime gets this far. It needs private tables, which are not simulated, and gives up.
SIMGPU_BODY(cuGetExportTable) { throw Failure{CUDA_ERROR_NOT_SUPPORTED}; }

// The simulated driver logs nothing.
SIMGPU_BODY(cuLogsRegisterCallback) {
  if (p.callback_out != nullptr) *p.callback_out = reinterpret_cast<CUlogsCallbackHandle>(p.callbackFunc);
}
SIMGPU_IGNORED(cuLogsUnregisterCallback)

SIMGPU_BODY(cuGetErrorName) {
  *p.pStr = error_name(p.error);
  require(*p.pStr != nullptr);
}

SIMGPU_BODY(cuGetErrorString) { cuGetErrorName_typed({p.error, p.pStr}); }

#include "driver_entry_points.inc"

}  // namespace simgpu
