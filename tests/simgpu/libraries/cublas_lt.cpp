// Stands in for cuBLASLt: one algorithm, which suits every product.
#include <array>

#include "libraries/stand_in.hpp"

using namespace simgpu;

namespace {

constexpr int kExecutionFailed = 13;
constexpr int kNotSupported = 15;
constexpr std::size_t kVersion = 130000;

struct Settings {};

struct Layout {
  std::int64_t rows;
  std::int64_t columns;
};

// cublasLtMatmulHeuristicResult_t
struct Heuristic {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

}  // namespace

extern "C" {

std::size_t cublasLtGetVersion() { return kVersion; }
int cublasLtCreate(Handle** handle) { return create(handle); }
int cublasLtDestroy(Handle* handle) { return destroy(handle); }
int cublasLtMatmulDescCreate(void** settings) { return answer<void*>(settings, new Settings); }
int cublasLtMatmulDescDestroy(void* settings) { return destroy(static_cast<Settings*>(settings)); }
int cublasLtMatmulPreferenceCreate(void** settings) { return cublasLtMatmulDescCreate(settings); }
int cublasLtMatmulPreferenceDestroy(void* settings) { return cublasLtMatmulDescDestroy(settings); }
int cublasLtMatrixLayoutDestroy(void* layout) { return destroy(static_cast<Layout*>(layout)); }
SIMGPU_SUCCEEDS(cublasLtMatmulDescSetAttribute)
SIMGPU_SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SIMGPU_SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
SIMGPU_UNSUPPORTED(cublasLtMatmulAlgoCheck)
SIMGPU_UNSUPPORTED(cublasLtMatmulAlgoConfigGetAttribute)
SIMGPU_UNSUPPORTED(cublasLtMatmulAlgoConfigSetAttribute)
SIMGPU_UNSUPPORTED(cublasLtMatmulAlgoInit)

int cublasLtMatrixLayoutCreate(void** layout, int /*type*/, std::int64_t rows, std::int64_t columns) {
  return answer<void*>(layout, new Layout{rows, columns});
}

int cublasLtMatmulAlgoGetHeuristic(Unread, Unread, Unread, Unread, Unread, Unread, Unread, int /*wanted*/,
                                   void* results, int* count) {
  *static_cast<Heuristic*>(results) = {};
  return answer(count, 1);
}

int cublasLtMatmul(Unread, Unread, Unread, Unread, const void* a_layout, Unread, Unread, Unread, Unread,
                   Unread, Unread, const void* result_layout, Unread, Unread, std::size_t, CUstream stream) {
  static const LibraryKernel kernel("simulated_cublaslt_matmul");
  const auto& a = *static_cast<const Layout*>(a_layout);
  const auto& result = *static_cast<const Layout*>(result_layout);
  return kernel.launch(stream, a.rows * a.columns * result.columns) ? 0 : kExecutionFailed;
}

}  // extern "C"
