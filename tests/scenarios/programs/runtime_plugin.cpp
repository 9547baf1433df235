// A plug-in that says whether a wrapped call reached the runtime that it was linked with. Each runtime has
// its own last error.
#include <cuda_runtime_api.h>

extern "C" int reaches_own_runtime() {
  cudaGetLastError();
  int unallocated = 0;
  const cudaError_t error = cudaFree(&unallocated);
  return error != cudaSuccess && cudaGetLastError() == error ? 1 : 0;
}
