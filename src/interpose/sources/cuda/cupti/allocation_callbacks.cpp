#include "interpose/sources/cuda/cupti/allocation_callbacks.hpp"

#include <utility>

#include "interpose/host/foreign.hpp"
#include "interpose/sources/cuda/cupti/libcupti.hpp"
#include "interpose/sources/memory/live_blocks.hpp"

namespace kerntap::interpose::cupti {
namespace {

constexpr int kOutOfMemory = 2;  // the same in the runtime and the driver

// What a call's parameters say. All is null for a call that deals in no addresses, such as cudaMallocArray.
struct Request {
  enum Kind : std::uint8_t { kPlain, kOtherOnGpu, kPinned };

  const void* released = nullptr;
  const void* result = nullptr;  // where the call puts the address
  std::uint64_t width = 0;
  std::uint64_t rows = 1;
  const std::size_t* pitch = nullptr;  // where it puts the padded width
  Kind kind = kOtherOnGpu;
};

// A per-thread twin has the parameters of its function.
#define KERNTAP_READ(Params, ...)                      \
  {                                                    \
    const auto& p = *static_cast<const Params*>(data); \
    return {__VA_ARGS__};                              \
  }

Request runtime_request(std::uint32_t id, const void* data) {
  switch (id) {
    case CUPTI_RUNTIME_TRACE_CBID_cudaMalloc_v3020:
      KERNTAP_READ(cudaMalloc_v3020_params, .result = p.devPtr, .width = p.size, .kind = Request::kPlain)
    case CUPTI_RUNTIME_TRACE_CBID_cudaMallocManaged_v6000:
      KERNTAP_READ(cudaMallocManaged_v6000_params, .result = p.devPtr, .width = p.size)
    case CUPTI_RUNTIME_TRACE_CBID_cudaMallocAsync_v11020:
    case CUPTI_RUNTIME_TRACE_CBID_cudaMallocAsync_ptsz_v11020:
      KERNTAP_READ(cudaMallocAsync_v11020_params, .result = p.devPtr, .width = p.size)
    case CUPTI_RUNTIME_TRACE_CBID_cudaMallocFromPoolAsync_v11020:
    case CUPTI_RUNTIME_TRACE_CBID_cudaMallocFromPoolAsync_ptsz_v11020:
      KERNTAP_READ(cudaMallocFromPoolAsync_v11020_params, .result = p.ptr, .width = p.size)
    case CUPTI_RUNTIME_TRACE_CBID_cudaMallocPitch_v3020:
      KERNTAP_READ(cudaMallocPitch_v3020_params, .result = p.devPtr, .width = p.width, .rows = p.height,
                   .pitch = p.pitch)
    case CUPTI_RUNTIME_TRACE_CBID_cudaMalloc3D_v3020:
      KERNTAP_READ(cudaMalloc3D_v3020_params, .result = p.pitchedDevPtr, .width = p.extent.width,
                   .rows = p.extent.height * p.extent.depth,
                   .pitch = p.pitchedDevPtr != nullptr ? &p.pitchedDevPtr->pitch : nullptr)
    case CUPTI_RUNTIME_TRACE_CBID_cudaMallocHost_v3020:
      KERNTAP_READ(cudaMallocHost_v3020_params, .result = p.ptr, .width = p.size, .kind = Request::kPinned)
    case CUPTI_RUNTIME_TRACE_CBID_cudaHostAlloc_v3020:
      KERNTAP_READ(cudaHostAlloc_v3020_params, .result = p.pHost, .width = p.size, .kind = Request::kPinned)
    case CUPTI_RUNTIME_TRACE_CBID_cudaFree_v3020:
    case CUPTI_RUNTIME_TRACE_CBID_cudaFreeAsync_v11020:
    case CUPTI_RUNTIME_TRACE_CBID_cudaFreeAsync_ptsz_v11020:
    case CUPTI_RUNTIME_TRACE_CBID_cudaFreeHost_v3020:
      return {.released = field(data, 0)};
    default:
      return {};
  }
}

Request driver_request(std::uint32_t id, const void* data) {
  switch (id) {
    case CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2:
      KERNTAP_READ(cuMemAlloc_v2_params, .result = p.dptr, .width = p.bytesize, .kind = Request::kPlain)
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocManaged:
      KERNTAP_READ(cuMemAllocManaged_params, .result = p.dptr, .width = p.bytesize)
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocAsync:
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocAsync_ptsz:
      KERNTAP_READ(cuMemAllocAsync_params, .result = p.dptr, .width = p.bytesize)
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocFromPoolAsync:
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocFromPoolAsync_ptsz:
      KERNTAP_READ(cuMemAllocFromPoolAsync_params, .result = p.dptr, .width = p.bytesize)
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocPitch_v2:
      KERNTAP_READ(cuMemAllocPitch_v2_params, .result = p.dptr, .width = p.WidthInBytes, .rows = p.Height,
                   .pitch = p.pPitch)
    case CUPTI_DRIVER_TRACE_CBID_cuMemAllocHost_v2:
      KERNTAP_READ(cuMemAllocHost_v2_params, .result = p.pp, .width = p.bytesize, .kind = Request::kPinned)
    case CUPTI_DRIVER_TRACE_CBID_cuMemHostAlloc:
      KERNTAP_READ(cuMemHostAlloc_params, .result = p.pp, .width = p.bytesize, .kind = Request::kPinned)
    case CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2:
    case CUPTI_DRIVER_TRACE_CBID_cuMemFreeAsync:
    case CUPTI_DRIVER_TRACE_CBID_cuMemFreeAsync_ptsz:
    case CUPTI_DRIVER_TRACE_CBID_cuMemFreeHost:
      return {.released = field(data, 0)};
    default:
      return {};
  }
}

#undef KERNTAP_READ

// -1 if CUPTI does not say.
std::int16_t device_of(CUcontext context) {
  std::uint32_t device = 0;
  const bool is_known = context != nullptr && library.cuptiGetDeviceId != nullptr &&
                        library.cuptiGetDeviceId(context, &device) == CUPTI_SUCCESS;
  return static_cast<std::int16_t>(is_known ? device : -1);
}

memory::Pool pool_of(const Request& request, const OpenCall& call, CUcontext context) {
  if (request.kind == Request::kPinned) return {wire::Allocator::Cuda, memory::Pool::kHost, -1};
  // With its cudaMallocAsync back end, PyTorch reports no blocks, and so those count as CUDA's.
  const bool fills_cache = call.is_from_pytorch_allocator && request.kind == Request::kPlain;
  return {fills_cache ? wire::Allocator::PyTorchCache : wire::Allocator::Cuda, memory::Pool::kGpu,
          device_of(context)};
}

}  // namespace

void follow_allocation(OpenCall& call, const cuda::CallSpec& spec, const CUpti_CallbackData& data) {
  const bool is_entering = data.callbackSite == CUPTI_API_ENTER;
  if (spec.kind == cuda::CallKind::Reset) {
    if (is_entering && data.context != nullptr) memory::on_device_reset(device_of(data.context));
    return;
  }
  if (data.functionParams == nullptr) return;
  const Request request =
      (spec.is_driver ? driver_request : runtime_request)(spec.callback_id, data.functionParams);
  // Before the call: once it is free, another thread may be given the address.
  if (is_entering && request.released != nullptr) memory::on_cuda_release(request.released);
  if (is_entering || request.result == nullptr || data.functionReturnValue == nullptr) return;
  // The runtime's call ends after the driver's, which it made.
  if (std::exchange(call.has_allocated, true) && !spec.is_driver) return;

  const int result = field<int>(data.functionReturnValue, 0);
  const memory::Pool pool = pool_of(request, call, data.context);
  if (result == 0) {
    memory::on_allocation(pool, field(request.result, 0),
                          (request.pitch != nullptr ? *request.pitch : request.width) * request.rows);
  } else if (result == kOutOfMemory && pool.allocator == wire::Allocator::Cuda) {
    memory::on_out_of_memory(pool,
                             request.width * request.rows);  // PyTorch empties its cache and tries again
  }
}

}  // namespace kerntap::interpose::cupti
