// Stands in for cuDNN: the graph API, with one engine that runs any graph as one kernel, and batch
// normalisation. The numbers are those of cudnn_graph.h.
#include <cstring>
#include <map>
#include <mutex>
#include <span>

#include "libraries/stand_in.hpp"

using namespace simgpu;

namespace {

constexpr int kNotSupported = 3000;
constexpr int kExecutionFailed = 5000;
// PyTorch refuses a minor version older than the one that it was built with.
constexpr int kMajor = 9;
constexpr int kMinor = 99;

enum DescriptorType : std::uint8_t {
  kConvolutionForward = 10,
  kConvolutionBackwardFilter = 11,
  kConvolutionBackwardData = 12,
  kAttentionForward = 41,
  kAttentionBackward = 43,
};

enum ValueType : std::uint8_t { kInt64 = 3, kDescriptor = 15 };

enum Attribute : std::uint16_t {
  kHeuristicResults = 202,
  kConfigEngine = 300,
  kPlanConfig = 401,
  kEngineCount = 802,
};

// A descriptor knows only which kernel it leads to, and learns that from the descriptors put into it.
struct Descriptor {
  const char* kernel = nullptr;
};

const char* kernel_for(int type) {
  switch (type) {
    case kConvolutionForward:
      return "simulated_cudnn_convolution_forward";
    case kConvolutionBackwardFilter:
      return "simulated_cudnn_convolution_backward_filter";
    case kConvolutionBackwardData:
      return "simulated_cudnn_convolution_backward_data";
    case kAttentionForward:
      return "simulated_cudnn_attention_forward";
    case kAttentionBackward:
      return "simulated_cudnn_attention_backward";
    default:
      return nullptr;
  }
}

int launch(const Handle* handle, const char* name) {
  static std::mutex mutex;
  static auto& kernels = *new std::map<const char*, LibraryKernel>;
  std::unique_lock lock(mutex);
  const LibraryKernel& kernel = kernels.try_emplace(name, name).first->second;
  lock.unlock();
  return kernel.launch(handle->stream) ? 0 : kExecutionFailed;
}

Descriptor& descriptor(void* handle) { return *static_cast<Descriptor*>(handle); }

}  // namespace

extern "C" {

std::size_t cudnnGetVersion() { return kMajor * 10000 + kMinor * 100; }
std::size_t cudnnGetCudartVersion() { return CUDA_VERSION; }
int cudnnGetProperty(int which, int* value) {
  return answer(value, which == 0 ? kMajor : which == 1 ? kMinor : 0);
}
void cudnnGetLastErrorString(char* text, std::size_t size) { std::memset(text, 0, size); }

const char* cudnnGetErrorString(int status) {
  if (status == 0) return "CUDNN_STATUS_SUCCESS";
  return status == kNotSupported ? "CUDNN_STATUS_NOT_SUPPORTED" : "CUDNN_STATUS_EXECUTION_FAILED";
}

int cudnnCreate(Handle** handle) { return create(handle); }
int cudnnDestroy(Handle* handle) { return destroy(handle); }
int cudnnSetStream(Handle* handle, CUstream stream) { return answer(&handle->stream, stream); }
int cudnnGetStream(Handle* handle, CUstream* stream) { return answer(stream, handle->stream); }

int cudnnBackendCreateDescriptor(int type, void** result) {
  return answer<void*>(result, new Descriptor{kernel_for(type)});
}

int cudnnBackendDestroyDescriptor(void* handle) { return destroy(static_cast<Descriptor*>(handle)); }
SIMGPU_SUCCEEDS(cudnnBackendFinalize)

int cudnnBackendSetAttribute(void* handle, int /*attribute*/, int type, std::int64_t count,
                             const void* values) {
  if (type != kDescriptor) return 0;
  for (void* part : std::span(static_cast<void* const*>(values), count)) {
    if (part != nullptr && descriptor(handle).kernel == nullptr)
      descriptor(handle).kernel = descriptor(part).kernel;
  }
  return 0;
}

// There is one engine. It has no notes or knobs, and needs no workspace.
int cudnnBackendGetAttribute(void* handle, int attribute, int type, std::int64_t wanted, std::int64_t* count,
                             void* values) {
  const bool is_engine =
      attribute == kHeuristicResults || attribute == kConfigEngine || attribute == kPlanConfig;
  if (count != nullptr) *count = is_engine || type == kInt64 ? 1 : 0;
  if (wanted == 0 || values == nullptr) return 0;
  if (is_engine) descriptor(*static_cast<void**>(values)) = descriptor(handle);
  if (type == kInt64) *static_cast<std::int64_t*>(values) = attribute == kEngineCount ? 1 : 0;
  return 0;
}

int cudnnBackendExecute(Handle* handle, void* plan) {
  const char* kernel = descriptor(plan).kernel;
  return launch(handle, kernel != nullptr ? kernel : "simulated_cudnn_graph");
}

int cudnnCreateTensorDescriptor(void** result) { return answer<void*>(result, new Descriptor); }
int cudnnDestroyTensorDescriptor(void* handle) { return cudnnBackendDestroyDescriptor(handle); }
SIMGPU_SUCCEEDS(cudnnSetTensorNdDescriptor)

int cudnnBatchNormalizationForwardTrainingEx(Handle* handle) {
  return launch(handle, "simulated_cudnn_batch_norm_forward");
}

int cudnnBatchNormalizationForwardInference(Handle* handle) {
  return launch(handle, "simulated_cudnn_batch_norm_inference");
}

int cudnnBatchNormalizationBackwardEx(Handle* handle) {
  return launch(handle, "simulated_cudnn_batch_norm_backward");
}

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Unread, int, int, Unread, Unread, Unread, Unread,
                                                             Unread, std::size_t* size) {
  return answer<std::size_t>(size, 0);
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Unread, int, int, Unread, Unread, Unread, Unread,
                                                      Unread, Unread, Unread, std::size_t* size) {
  return answer<std::size_t>(size, 0);
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Unread, int, int, Unread, Unread,
                                                         std::size_t* size) {
  return answer<std::size_t>(size, 0);
}

}  // extern "C"

// The rest of what PyTorch links.
SIMGPU_UNSUPPORTED(cudnnCTCLoss)
SIMGPU_UNSUPPORTED(cudnnCTCLoss_v8)
SIMGPU_UNSUPPORTED(cudnnConvolutionBackwardData)
SIMGPU_UNSUPPORTED(cudnnConvolutionBackwardFilter)
SIMGPU_UNSUPPORTED(cudnnConvolutionBiasActivationForward)
SIMGPU_UNSUPPORTED(cudnnConvolutionForward)
SIMGPU_UNSUPPORTED(cudnnCreateActivationDescriptor)
SIMGPU_UNSUPPORTED(cudnnCreateCTCLossDescriptor)
SIMGPU_UNSUPPORTED(cudnnCreateConvolutionDescriptor)
SIMGPU_UNSUPPORTED(cudnnCreateDropoutDescriptor)
SIMGPU_UNSUPPORTED(cudnnCreateFilterDescriptor)
SIMGPU_UNSUPPORTED(cudnnCreatePoolingDescriptor)
SIMGPU_UNSUPPORTED(cudnnCreateRNNDataDescriptor)
SIMGPU_UNSUPPORTED(cudnnCreateRNNDescriptor)
SIMGPU_UNSUPPORTED(cudnnCreateSpatialTransformerDescriptor)
SIMGPU_UNSUPPORTED(cudnnDestroyActivationDescriptor)
SIMGPU_UNSUPPORTED(cudnnDestroyCTCLossDescriptor)
SIMGPU_UNSUPPORTED(cudnnDestroyConvolutionDescriptor)
SIMGPU_UNSUPPORTED(cudnnDestroyDropoutDescriptor)
SIMGPU_UNSUPPORTED(cudnnDestroyFilterDescriptor)
SIMGPU_UNSUPPORTED(cudnnDestroyRNNDataDescriptor)
SIMGPU_UNSUPPORTED(cudnnDestroyRNNDescriptor)
SIMGPU_UNSUPPORTED(cudnnDestroySpatialTransformerDescriptor)
SIMGPU_UNSUPPORTED(cudnnDropoutGetStatesSize)
SIMGPU_UNSUPPORTED(cudnnFindConvolutionBackwardDataAlgorithmEx)
SIMGPU_UNSUPPORTED(cudnnFindConvolutionBackwardFilterAlgorithmEx)
SIMGPU_UNSUPPORTED(cudnnFindConvolutionForwardAlgorithmEx)
SIMGPU_UNSUPPORTED(cudnnGetCTCLossWorkspaceSize)
SIMGPU_UNSUPPORTED(cudnnGetCTCLossWorkspaceSize_v8)
SIMGPU_UNSUPPORTED(cudnnGetConvolutionBackwardDataAlgorithm_v7)
SIMGPU_UNSUPPORTED(cudnnGetConvolutionBackwardDataWorkspaceSize)
SIMGPU_UNSUPPORTED(cudnnGetConvolutionBackwardFilterAlgorithm_v7)
SIMGPU_UNSUPPORTED(cudnnGetConvolutionBackwardFilterWorkspaceSize)
SIMGPU_UNSUPPORTED(cudnnGetConvolutionForwardAlgorithm_v7)
SIMGPU_UNSUPPORTED(cudnnGetConvolutionForwardWorkspaceSize)
SIMGPU_UNSUPPORTED(cudnnGetFilterNdDescriptor)
SIMGPU_UNSUPPORTED(cudnnGetRNNTempSpaceSizes)
SIMGPU_UNSUPPORTED(cudnnGetRNNWeightParams)
SIMGPU_UNSUPPORTED(cudnnGetRNNWeightSpaceSize)
SIMGPU_UNSUPPORTED(cudnnGetTensorNdDescriptor)
SIMGPU_UNSUPPORTED(cudnnPoolingForward)
SIMGPU_UNSUPPORTED(cudnnRNNBackwardData_v8)
SIMGPU_UNSUPPORTED(cudnnRNNBackwardWeights_v8)
SIMGPU_UNSUPPORTED(cudnnRNNForward)
SIMGPU_UNSUPPORTED(cudnnRestoreDropoutDescriptor)
SIMGPU_UNSUPPORTED(cudnnSetActivationDescriptor)
SIMGPU_UNSUPPORTED(cudnnSetCTCLossDescriptorEx)
SIMGPU_UNSUPPORTED(cudnnSetCTCLossDescriptor_v9)
SIMGPU_UNSUPPORTED(cudnnSetConvolutionGroupCount)
SIMGPU_UNSUPPORTED(cudnnSetConvolutionMathType)
SIMGPU_UNSUPPORTED(cudnnSetConvolutionNdDescriptor)
SIMGPU_UNSUPPORTED(cudnnSetDropoutDescriptor)
SIMGPU_UNSUPPORTED(cudnnSetFilterNdDescriptor)
SIMGPU_UNSUPPORTED(cudnnSetPooling2dDescriptor)
SIMGPU_UNSUPPORTED(cudnnSetRNNDataDescriptor)
SIMGPU_UNSUPPORTED(cudnnSetRNNDescriptor_v8)
SIMGPU_UNSUPPORTED(cudnnSetSpatialTransformerNdDescriptor)
SIMGPU_UNSUPPORTED(cudnnSpatialTfGridGeneratorBackward)
SIMGPU_UNSUPPORTED(cudnnSpatialTfGridGeneratorForward)
SIMGPU_UNSUPPORTED(cudnnSpatialTfSamplerBackward)
SIMGPU_UNSUPPORTED(cudnnSpatialTfSamplerForward)
