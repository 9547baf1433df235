// late_libtorch LIBTORCH: an inference server, which loads its PyTorch back end after it has begun to work.
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdint>

int main(int /*count*/, char** words) {
  nvtxMarkA("listening");
  void* torch = dlopen(words[1], RTLD_NOW | RTLD_LOCAL);
  if (torch == nullptr) return 1;
  using Make = int (*)(std::int64_t, const std::int64_t*, const std::int64_t*, int, int, int, void**);
  const auto make = reinterpret_cast<Make>(dlsym(torch, "aoti_torch_empty_strided"));
  const auto zero = reinterpret_cast<int (*)(void*)>(dlsym(torch, "aoti_torch_zero_"));
  constexpr int kFloat = 6;
  const std::int64_t size = 8;
  const std::int64_t stride = 1;
  void* weights = nullptr;
  if (make(1, &size, &stride, kFloat, 0, -1, &weights) != 0) return 1;
  for (int request = 0; request < 5; ++request) zero(weights);
}
