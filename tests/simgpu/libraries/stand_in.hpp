// What the stand-ins for NVIDIA's maths libraries share. They launch named kernels through the driver API and
// compute nothing. They need none of those libraries' headers, so their declarations give only the
// parameters that they read their types.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>

// A setting that changes nothing here. Every one of these libraries calls success 0.
#define SIMGPU_SUCCEEDS(name) \
  extern "C" int name() { return 0; }

// Exported so that callers load. `kNotSupported` is the library's status for it.
#define SIMGPU_UNSUPPORTED(name)                                \
  extern "C" int name() {                                       \
    std::fputs("simgpu: " #name " is not simulated\n", stderr); \
    return kNotSupported;                                       \
  }

namespace simgpu {

using Unread = const void*;

struct Handle {
  CUstream stream = nullptr;
  int math_mode = 0;
  int pointer_mode = 0;
};

template <class Object>
int create(Object** result) {
  *result = new Object;
  return 0;
}

template <class Object>
int destroy(Object* object) {
  delete object;
  return 0;
}

template <class Value>
int answer(Value* result, Value value) {
  *result = value;
  return 0;
}

// A kernel that is loaded at its first launch. Make it a static variable there.
class LibraryKernel {
 public:
  explicit LibraryKernel(const char* name) {
    CUmodule module = nullptr;
    if (bind_context() && cuModuleLoadData(&module, name) == CUDA_SUCCESS)
      cuModuleGetFunction(&function_, module, name);
  }

  // Larger work takes more blocks, and so lasts longer.
  [[nodiscard]] bool launch(CUstream stream, std::int64_t multiplications = 0) const {
    constexpr std::int64_t kPerBlock = std::int64_t{1} << 18;
    constexpr unsigned kThreads = 256;
    const auto blocks =
        static_cast<unsigned>(std::clamp<std::int64_t>(multiplications / kPerBlock, 1, INT32_MAX));
    const auto attempt = [&] {
      return cuLaunchKernel(function_, blocks, 1, 1, kThreads, 1, 1, 0, stream, nullptr, nullptr);
    };
    const CUresult result = attempt();
    return (result == CUDA_ERROR_INVALID_CONTEXT && bind_context() ? attempt() : result) == CUDA_SUCCESS;
  }

 private:
  // As the runtime does, a thread with no context takes the first device's.
  static bool bind_context() {
    CUcontext context = nullptr;
    if (cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr) return true;
    return cuInit(0) == CUDA_SUCCESS && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS &&
           cuCtxSetCurrent(context) == CUDA_SUCCESS;
  }

  CUfunction function_ = nullptr;
};

}  // namespace simgpu
