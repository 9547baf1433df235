// Errors, devices and the profiler's switch.
#include <utility>

#include <cudaProfiler.h>

#include "runtime/runtime.hpp"

namespace simgpu {
namespace {

thread_local int last_error = cudaSuccess;

int attribute(CUdevice_attribute which) { return device::attribute(which); }

void make_primary_current(int device) {
  CUcontext context = nullptr;
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxSetCurrent(context));
}

int current_device() {
  int device = 0;
  if (this_thread().context != nullptr) check(cuCtxGetDevice(&device));
  return device;
}

bool reads_last_error(const ApiSite& site) {
  return site.id == CUPTI_RUNTIME_TRACE_CBID_cudaGetLastError_v3020 ||
         site.id == CUPTI_RUNTIME_TRACE_CBID_cudaPeekAtLastError_v3020;
}

}  // namespace

void ensure_context() {
  if (this_thread().context == nullptr) make_primary_current(0);
}

int runtime_call(const ApiSite& site, const void* params, const char* symbol, Body body) {
  check_call_is_allowed(site.name);
  int result = driver_is_initialized() ? cudaSuccess : static_cast<int>(cuInit(0));
  if (result == cudaSuccess) result = traced_call(site, params, symbol, body);
  if (result != cudaSuccess && result != cudaErrorNotReady && !reads_last_error(site)) last_error = result;
  return result;
}

SIMGPU_NULLARY(cudaPeekAtLastError_v3020) { require(last_error == cudaSuccess, last_error); }

SIMGPU_NULLARY(cudaGetLastError_v3020) {
  const int error = std::exchange(last_error, cudaSuccess);
  require(error == cudaSuccess, error);
}

SIMGPU_BODY(cudaDriverGetVersion_v3020) { check(cuDriverGetVersion(p.driverVersion)); }
SIMGPU_BODY(cudaRuntimeGetVersion_v3020) { *p.runtimeVersion = runtime_version(); }
SIMGPU_BODY(cudaGetDeviceCount_v3020) { check(cuDeviceGetCount(p.count)); }
SIMGPU_BODY(cudaSetDevice_v3020) { make_primary_current(p.device); }
SIMGPU_BODY(cudaGetDevice_v3020) { *p.device = current_device(); }
SIMGPU_BODY(cudaChooseDevice_v3020) { *p.device = 0; }
SIMGPU_BODY(cudaGetDeviceFlags_v7000) { *p.flags = 0; }
SIMGPU_BODY(cudaDeviceGetLimit_v3020) { *p.pValue = std::size_t{8} << 20; }
SIMGPU_BODY(cudaDeviceGetCacheConfig_v3020) { *p.pCacheConfig = cudaFuncCachePreferNone; }
SIMGPU_BODY(cudaDeviceCanAccessPeer_v4000) {
  check(cuDeviceCanAccessPeer(p.canAccessPeer, p.device, p.peerDevice));
}

SIMGPU_BODY(cudaDeviceGetPCIBusId_v4010) { check(cuDeviceGetPCIBusId(p.pciBusId, p.len, p.device)); }

SIMGPU_BODY(cudaGetDriverEntryPointByVersion_v12050) {
  check(cuGetProcAddress_v2(p.symbol, p.funcPtr, static_cast<int>(p.cudaVersion), p.flags,
                            reinterpret_cast<CUdriverProcAddressQueryResult*>(p.driverStatus)));
}

SIMGPU_BODY(cudaGetDriverEntryPoint_v11030) {
  cudaGetDriverEntryPointByVersion_v12050_typed(
      {p.symbol, p.funcPtr, static_cast<unsigned>(runtime_version()), p.flags, p.driverStatus});
}

SIMGPU_BODY(cudaDeviceGetAttribute_v5000) {
  check(cuDeviceGetAttribute(p.value, static_cast<CUdevice_attribute>(p.attr), p.device));
}

SIMGPU_BODY(cudaDeviceGetStreamPriorityRange_v5050) {
  if (p.leastPriority != nullptr) *p.leastPriority = 0;
  if (p.greatestPriority != nullptr) *p.greatestPriority = -5;
}

SIMGPU_BODY(cudaGetDeviceProperties_v12000) {
  CUdevice device = 0;
  check(cuDeviceGet(&device, p.device));
  cudaDeviceProp& prop = *p.prop = {};
  check(cuDeviceGetName(prop.name, sizeof prop.name, device));
  prop.totalGlobalMem = device::kMemory;
  prop.major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  prop.warpSize = attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  prop.multiProcessorCount = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  prop.maxThreadsPerBlock = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  prop.maxThreadsPerMultiProcessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  prop.maxBlocksPerMultiProcessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
  prop.regsPerBlock = attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
  prop.regsPerMultiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  prop.sharedMemPerBlock = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  prop.sharedMemPerBlockOptin = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  prop.sharedMemPerMultiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  prop.totalConstMem = attribute(CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY);
  prop.l2CacheSize = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  prop.memoryBusWidth = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  prop.asyncEngineCount = attribute(CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT);
  for (int axis = 0; axis < 3; ++axis) {
    prop.maxThreadsDim[axis] =
        attribute(static_cast<CUdevice_attribute>(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis));
    prop.maxGridSize[axis] =
        attribute(static_cast<CUdevice_attribute>(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis));
  }
  prop.concurrentKernels = prop.canMapHostMemory = prop.unifiedAddressing = prop.managedMemory = 1;
  prop.concurrentManagedAccess = prop.cooperativeLaunch = prop.memoryPoolsSupported = prop.clusterLaunch = 1;
}

SIMGPU_NULLARY(cudaDeviceSynchronize_v3020) {
  if (runtime_version() >= 13000) return driver<cuCtxSynchronize_v2>(nullptr);
  driver<cuCtxSynchronize>();
}

SIMGPU_NULLARY(cudaDeviceReset_v3020) { check(cuDevicePrimaryCtxReset_v2(current_device())); }
SIMGPU_NULLARY(cudaProfilerStart_v4000) { driver<cuProfilerStart>(); }
SIMGPU_NULLARY(cudaProfilerStop_v4000) { driver<cuProfilerStop>(); }

SIMGPU_IGNORED(cudaInitDevice_v12000)
SIMGPU_IGNORED(cudaSetDeviceFlags_v3020)
SIMGPU_IGNORED(cudaDeviceSetLimit_v3020)
SIMGPU_IGNORED(cudaDeviceSetCacheConfig_v3020)
SIMGPU_IGNORED(cudaDeviceSetSharedMemConfig_v4020)
SIMGPU_IGNORED(cudaDeviceEnablePeerAccess_v4000)
SIMGPU_IGNORED(cudaDeviceDisablePeerAccess_v4000)
SIMGPU_IGNORED(cudaCtxResetPersistingL2Cache_v11000)

}  // namespace simgpu
