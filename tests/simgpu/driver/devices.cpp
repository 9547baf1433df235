// Devices and contexts.
#include <cstdio>
#include <cstring>
#include <map>

#include "driver/machine.hpp"
#include "switches.hpp"

namespace simgpu {

int device::attribute(CUdevice_attribute which) {
  static constexpr std::pair<CUdevice_attribute, int> kValues[] = {
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 2147483647},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 49152},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 232448},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 233472},
      {CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 65536},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1980000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2619000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 52428800},
      {CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT, 3},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
      {CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS, 1},
      {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
      {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1},
      {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 1},
      {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 1},
      {CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
  };
  for (const auto& [attribute, value] : kValues) {
    if (attribute == which) return value;
  }
  return 0;
}

namespace {

CUdevice checked(CUdevice device) {
  require(device >= 0 && device < switches().devices, CUDA_ERROR_INVALID_DEVICE);
  return device;
}

auto& primary_contexts = *new std::map<CUdevice, Context>;

Context& primary_context(CUdevice device) {
  std::unique_lock lock(machine_mutex());
  const auto [entry, is_new] = primary_contexts.try_emplace(checked(device), device);
  lock.unlock();
  if (is_new) announce_creation(entry->second);
  return entry->second;
}

CUcontext handle(Context* context) { return reinterpret_cast<CUcontext>(context); }

thread_local std::array<Context*, 32> pushed_contexts;
thread_local std::size_t pushed_count;

void push(Context* context) {
  pushed_contexts.at(pushed_count++) = std::exchange(this_thread().context, context);
}

Context* pop() {
  return std::exchange(this_thread().context,
                       pushed_count > 0 ? pushed_contexts.at(--pushed_count) : nullptr);
}

std::uint64_t busy_until(Context& context) {
  const std::lock_guard lock(machine_mutex());
  return context.busy_until;
}

void synchronize(Context& context) {
  const std::uint64_t start = now();
  require_no_capture(context);
  sleep_until(busy_until(context));
  if (Tool* tool = attached_tool()) {
    tool->synchronized({CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE,
                        {context.device, context.id, CUPTI_SYNCHRONIZATION_INVALID_VALUE},
                        CUPTI_SYNCHRONIZATION_INVALID_VALUE,
                        start});
  }
}

}  // namespace

SIMGPU_BODY(cuDeviceGetCount) { *p.count = switches().devices; }
SIMGPU_BODY(cuDeviceGet) { *p.device = checked(p.ordinal); }
SIMGPU_BODY(cuDeviceGetName) { std::snprintf(p.name, p.len, "%s", device::kName); }
SIMGPU_BODY(cuDeviceGetPCIBusId) { std::snprintf(p.pciBusId, p.len, "0000:%02x:00.0", checked(p.dev)); }
SIMGPU_BODY(cuDeviceGetUuid_v2) { *p.uuid = {{'s', 'i', 'm', static_cast<char>(checked(p.dev))}}; }
SIMGPU_BODY(cuDeviceTotalMem_v2) { *p.bytes = device::kMemory; }
SIMGPU_BODY(cuDeviceCanAccessPeer) { *p.canAccessPeer = checked(p.dev) != checked(p.peerDev) ? 1 : 0; }

SIMGPU_BODY(cuDeviceGetAttribute) {
  checked(p.dev);
  *p.pi = device::attribute(p.attrib);
}

SIMGPU_BODY(cuDevicePrimaryCtxRetain) { *p.pctx = handle(&primary_context(p.dev)); }
SIMGPU_IGNORED(cuDevicePrimaryCtxRelease_v2)

SIMGPU_BODY(cuDevicePrimaryCtxGetState) {
  const std::lock_guard lock(machine_mutex());
  *p.flags = 0;
  *p.active = primary_contexts.contains(checked(p.dev)) ? 1 : 0;
}

// The handle stays, but tools see a new context from here on.
SIMGPU_BODY(cuDevicePrimaryCtxReset_v2) {
  Context& context = primary_context(p.dev);
  sleep_until(busy_until(context));
  announce(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, context);
  const Context fresh(context.device);
  std::unique_lock lock(machine_mutex());
  context.id = fresh.id;
  context.legacy.id = fresh.legacy.id;
  lock.unlock();
  announce_creation(context);
}

SIMGPU_BODY(cuCtxCreate_v4) {
  push(new Context(checked(p.dev)));
  *p.pctx = handle(this_thread().context);
  announce_creation(*this_thread().context);
}

SIMGPU_BODY(cuCtxDestroy_v2) {
  require(p.ctx != nullptr);
  auto& context = *reinterpret_cast<Context*>(p.ctx);
  sleep_until(busy_until(context));
  announce(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, context);
  if (p.ctx == handle(this_thread().context)) pop();
}

SIMGPU_BODY(cuCtxSetCurrent) { this_thread().context = reinterpret_cast<Context*>(p.ctx); }
SIMGPU_BODY(cuCtxGetCurrent) { *p.pctx = handle(this_thread().context); }
SIMGPU_BODY(cuCtxPushCurrent_v2) { push(reinterpret_cast<Context*>(p.ctx)); }
SIMGPU_BODY(cuCtxGetDevice) { *p.device = static_cast<CUdevice>(current_context().device); }

SIMGPU_BODY(cuCtxPopCurrent_v2) {
  Context* popped = pop();
  if (p.pctx != nullptr) *p.pctx = handle(popped);
}

SIMGPU_NULLARY(cuCtxSynchronize) { synchronize(current_context()); }

SIMGPU_BODY(cuCtxSynchronize_v2) {
  synchronize(p.ctx != nullptr ? *reinterpret_cast<Context*>(p.ctx) : current_context());
}

SIMGPU_NULLARY(cuProfilerStart) { current_context(); }
SIMGPU_NULLARY(cuProfilerStop) { current_context(); }
SIMGPU_IGNORED(cuCtxEnablePeerAccess)
SIMGPU_IGNORED(cuCtxSetLimit)
SIMGPU_BODY(cuCtxGetLimit) { *p.pvalue = std::size_t{8} << 20; }

}  // namespace simgpu
