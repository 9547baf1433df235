// small_stack thread|coroutine KIB: does all its CUDA and NVTX work, the first call too, on a stack that
// small.
#include <cuda_profiler_api.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "simgpu/program.hpp"

namespace {

const simgpu::Kernel kKernel("work");

[[gnu::noinline]] void work() {
  nvtxNameOsThreadA(gettid(), "small");
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  kKernel.launch(stream);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph, 0);

  cudaProfilerStart();
  cudaProfilerStart();  // for a warning
  nvtxRangePushW(L"a wide name that is too long for the buffer that a short one gets on the stack");
  for (int launch = 0; launch < 100; ++launch) kKernel.launch(stream);
  cudaGraphLaunch(executable, stream);
  cudaStreamSynchronize(stream);
  nvtxRangePop();
  cudaProfilerStop();
  asm volatile("");  // not a tail call
}

void run_on_thread(std::size_t size) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_t thread{};
  const auto body = [](void*) -> void* { return work(), nullptr; };
  if (pthread_attr_setstacksize(&attributes, size) != 0 ||
      pthread_create(&thread, &attributes, body, nullptr) != 0)
    std::abort();
  pthread_join(thread, nullptr);
}

void run_on_coroutine(std::size_t size) {
  constexpr std::size_t kGuard = std::size_t{1} << 20;
  char* stack =
      static_cast<char*>(mmap(nullptr, size + 2 * kGuard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(stack + kGuard, size, PROT_READ | PROT_WRITE);
  ucontext_t caller{};
  ucontext_t coroutine{};
  getcontext(&coroutine);
  coroutine.uc_stack = {stack + kGuard, 0, size};
  coroutine.uc_link = &caller;
  makecontext(&coroutine, work, 0);
  swapcontext(&caller, &coroutine);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::size_t size = std::strtoul(argv[2], nullptr, 10) << 10;
  (std::string_view(argv[1]) == "thread" ? run_on_thread : run_on_coroutine)(size);
  std::puts("done");
}
