// pipeline PREPARE_US OVERLAPPED_US LOG_US: a step with host work, two streams that join, a sync and a pause,
// for the simulated GPU. SIMGPU_KERNEL_NS gives its kernels their durations.
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <string>
#include <thread>

#include "simgpu/program.hpp"

namespace {

using std::chrono::microseconds;

const simgpu::Kernel kAttention("attention");
const simgpu::Kernel kExperts("experts");
const simgpu::Kernel kUpdate("update");

void compute(const char* name, microseconds time) {
  nvtxRangePushA(name);
  const auto done = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < done) continue;
  nvtxRangePop();
}

}  // namespace

int main(int count, char** words) {
  if (count != 4) return 1;
  const microseconds prepare(std::stol(words[1]));
  const microseconds overlapped(std::stol(words[2]));
  const microseconds log(std::stol(words[3]));
  cudaStream_t main_stream = nullptr;
  cudaStream_t side_stream = nullptr;
  cudaEvent_t joined = nullptr;
  cudaStreamCreate(&main_stream);
  cudaStreamCreate(&side_stream);
  cudaEventCreate(&joined);
  for (int step = 0; step < 25; ++step) {
    nvtxRangePushA("step");
    compute("prepare", prepare);
    for (int layer = 0; layer < 4; ++layer) kAttention.launch(main_stream);
    kExperts.launch(side_stream);
    cudaEventRecord(joined, side_stream);
    cudaStreamWaitEvent(main_stream, joined);
    kUpdate.launch(main_stream);
    compute("overlapped", overlapped);
    cudaStreamSynchronize(main_stream);
    nvtxRangePushA("log");
    std::this_thread::sleep_for(log);
    nvtxRangePop();
    nvtxRangePop();
  }
  return cudaGetLastError();
}
