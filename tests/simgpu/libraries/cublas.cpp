// Stands in for cuBLAS: handles, and the products that PyTorch calls.
#include "libraries/stand_in.hpp"

using namespace simgpu;

namespace {

constexpr int kExecutionFailed = 13;
constexpr int kNotSupported = 15;

int status(bool launched) { return launched ? 0 : kExecutionFailed; }

int gemm(const Handle* handle, std::int64_t m, int n, int k) {
  static const LibraryKernel kernel("simulated_cublas_gemm");
  return status(kernel.launch(handle->stream, m * n * k));
}

int batched_gemm(const Handle* handle, std::int64_t m, int n, int k, int batch) {
  static const LibraryKernel kernel("simulated_cublas_gemm_batched");
  return status(kernel.launch(handle->stream, m * n * k * batch));
}

int gemv(const Handle* handle, std::int64_t m, int n) {
  static const LibraryKernel kernel("simulated_cublas_gemv");
  return status(kernel.launch(handle->stream, m * n));
}

int dot(const Handle* handle, int n) {
  static const LibraryKernel kernel("simulated_cublas_dot");
  return status(kernel.launch(handle->stream, n));
}

}  // namespace

#define SIMGPU_GEMM(name) \
  int name(Handle* handle, int, int, int m, int n, int k) { return gemm(handle, m, n, k); }

#define SIMGPU_DOT(name) \
  int name(Handle* handle, int n) { return dot(handle, n); }

// S, D, C and Z are the types of the elements.
#define SIMGPU_TYPED_FUNCTIONS(T)                                                                       \
  SIMGPU_GEMM(cublas##T##gemm_v2)                                                                       \
  int cublas##T##gemv_v2(Handle* handle, int, int m, int n) { return gemv(handle, m, n); }              \
  int cublas##T##gemmStridedBatched(Handle* handle, int, int, int m, int n, int k, Unread, Unread, int, \
                                    long long, Unread, int, long long, Unread, Unread, int, long long,  \
                                    int batch) {                                                        \
    return batched_gemm(handle, m, n, k, batch);                                                        \
  }                                                                                                     \
  SIMGPU_UNSUPPORTED(cublas##T##gelsBatched)                                                            \
  SIMGPU_UNSUPPORTED(cublas##T##geqrfBatched)                                                           \
  SIMGPU_UNSUPPORTED(cublas##T##getrfBatched)                                                           \
  SIMGPU_UNSUPPORTED(cublas##T##getrsBatched)                                                           \
  SIMGPU_UNSUPPORTED(cublas##T##trsmBatched)                                                            \
  SIMGPU_UNSUPPORTED(cublas##T##trsm_v2)

extern "C" {

int cublasCreate_v2(Handle** handle) { return create(handle); }
int cublasDestroy_v2(Handle* handle) { return destroy(handle); }
int cublasSetStream_v2(Handle* handle, CUstream stream) { return answer(&handle->stream, stream); }
int cublasGetStream_v2(Handle* handle, CUstream* stream) { return answer(stream, handle->stream); }
int cublasSetMathMode(Handle* handle, int mode) { return answer(&handle->math_mode, mode); }
int cublasGetMathMode(Handle* handle, int* mode) { return answer(mode, handle->math_mode); }
int cublasSetPointerMode_v2(Handle* handle, int mode) { return answer(&handle->pointer_mode, mode); }
int cublasGetPointerMode_v2(Handle* handle, int* mode) { return answer(mode, handle->pointer_mode); }
SIMGPU_SUCCEEDS(cublasSetSmCountTarget)
SIMGPU_SUCCEEDS(cublasSetWorkspace_v2)

SIMGPU_TYPED_FUNCTIONS(S)
SIMGPU_TYPED_FUNCTIONS(D)
SIMGPU_TYPED_FUNCTIONS(C)
SIMGPU_TYPED_FUNCTIONS(Z)
SIMGPU_GEMM(cublasGemmEx)
SIMGPU_GEMM(cublasSgemmEx)
SIMGPU_DOT(cublasSdot_v2)
SIMGPU_DOT(cublasDdot_v2)
SIMGPU_DOT(cublasCdotc_v2)
SIMGPU_DOT(cublasCdotu_v2)
SIMGPU_DOT(cublasZdotc_v2)
SIMGPU_DOT(cublasZdotu_v2)
SIMGPU_DOT(cublasDotEx)

int cublasGemmStridedBatchedEx(Handle* handle, int, int, int m, int n, int k, Unread, Unread, int, int,
                               long long, Unread, int, int, long long, Unread, Unread, int, int, long long,
                               int batch) {
  return batched_gemm(handle, m, n, k, batch);
}

}  // extern "C"
