// `oddities NAME [ARGUMENT]`: cases that only make sense on the simulated GPU.
#include <cuda_profiler_api.h>
#include <cupti.h>
#include <malloc.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <sys/resource.h>

#include <atomic>
#include <chrono>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <thread>

#include "check.hpp"
#include "simgpu/program.hpp"

namespace {

const simgpu::Kernel kTick("tick");

void ticks(long count) {
  for (long i = 0; i < count; ++i) kTick.launch();
}

// The file holds NUL-separated names. Each names a range and the kernel inside it.
void names(const char* path) {
  std::ifstream file(path);
  for (std::string name; std::getline(file, name, '\0');) {
    nvtxRangePushA(name.c_str());
    (new simgpu::Kernel(name.c_str()))->launch();
    nvtxRangePop();
  }
}

// Ranges that one of NVTX's payload calls begins or ends. Only the first holds a kernel.
void payloads(const char* /*unused*/) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
  nvtxEventAttributes_t named{};
  named.messageType = NVTX_MESSAGE_TYPE_ASCII;
  named.message.ascii = "named";
  const nvtxPayloadData_t payload{};
  std::printf("enabled %d\n", nvtxDomainIsEnabled(domain));

  nvtxDomainRangePushEx(domain, &named);
  nvtxRangePushPayload(domain, &payload, 1);
  nvtxDomainRangePop(domain);
  ticks(1);
  nvtxRangePopPayload(domain, &payload, 1);
  nvtxRangeEndPayload(domain, nvtxDomainRangeStartEx(domain, &named), &payload, 1);
  nvtxDomainRangeEnd(domain, nvtxRangeStartPayload(domain, &payload, 1));
  nvtxMarkPayload(domain, &payload, 1);
  ticks(1);
}

// Two cycles, of 2 + 4 and of 16 kernels.
void unbalanced(const char* /*unused*/) {
  CHECK(cudaProfilerStop());
  ticks(1);
  CHECK(cudaProfilerStart());
  ticks(2);
  CHECK(cudaProfilerStart());
  ticks(4);
  std::thread(cudaProfilerStop).join();
  ticks(8);
  CHECK(cudaProfilerStop());
  CHECK(cudaProfilerStart());
  ticks(16);
  CHECK(cudaProfilerStop());
}

void racing(const char* rounds) {
  const auto race = [count = std::stol(rounds)] {
    for (long i = 0; i < count; ++i) {
      CHECK(cudaProfilerStart());
      ticks(1);
      std::this_thread::yield();
      CHECK(cudaProfilerStop());
    }
  };
  const std::jthread other(race);
  race();
}

template <int Branch>
[[gnu::noinline]] void descend(int depth, long count) {
  if (depth == 0) return ticks(count);
  descend<Branch>(depth - 1, count);
  asm volatile("" : : "r"(Branch));  // keeps this frame, and keeps the branches apart
}

// Launches from 20 stacks, each 60 frames deep.
void flood(const char* total) {
  CHECK(cudaProfilerStart());
  [count = std::stol(total) / 20]<int... Branch>(std::integer_sequence<int, Branch...>) {
    (descend<Branch>(60, count), ...);
  }(std::make_integer_sequence<int, 20>());
  CHECK(cudaProfilerStop());
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("peak_kib %ld\n", usage.ru_maxrss);
}

// Launches until the stream's queue has been full many times.
void full_queue(const char* /*unused*/) {
  CHECK(cudaProfilerStart());
  ticks(5000);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaProfilerStop());
  CHECK(cuptiActivityFlushAll(0));
  const struct mallinfo2 heap = mallinfo2();
  std::printf("heap_kib %zu\n", (heap.uordblks + heap.hblkhd) >> 10);
}

void report_tool_work(const char* when) {
  const simgpu::ToolActivity before = simgpu::tool_activity();
  ticks(100);
  const simgpu::ToolActivity after = simgpu::tool_activity();
  std::printf("callbacks_%s %lu\n", when, after.callbacks - before.callbacks);
  std::printf("records_%s %lu\n", when, after.records - before.records);
}

void tool_work(const char* /*unused*/) {
  ticks(1);
  report_tool_work("before");
  CHECK(cudaProfilerStart());
  report_tool_work("during");
  CHECK(cudaProfilerStop());
  while (simgpu::tool_activity().tracing) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  report_tool_work("after");
}

void peer_copy(const char* /*unused*/) {
  void* memory[2] = {};
  for (const int device : {0, 1}) {
    CHECK(cudaSetDevice(device));
    CHECK(cudaMalloc(&memory[device], 4096));
    ticks(device + 1);
  }
  CHECK(cudaMemcpyPeer(memory[0], 0, memory[1], 1, 4096));
}

void failed_launch(const char* /*unused*/) {
  std::printf("result %d\n", kTick.launch(nullptr, 1, 4096));
  std::printf("last_error %d\n", cudaGetLastError());
  ticks(1);
}

// Another CUPTI client in the program.
class OtherTool {
 public:
  // Tools differ in which of these calls they make first.
  void start(const std::string& first_call) {
    const auto ignore = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {};
    CUpti_SubscriberHandle subscriber = nullptr;
    std::uint8_t zeroed = 1;
    std::size_t size = sizeof zeroed;
    std::map<std::string, std::function<CUptiResult()>> calls = {
        {"subscribe", [&] { return cuptiSubscribe(&subscriber, ignore, nullptr); }},
        {"attribute",
         [&] {
           return cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &size, &zeroed);
         }},
        {"buffers", [] { return cuptiActivityRegisterCallbacks(request, complete); }},
        {"enable", [] { return cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL); }},
    };
    if (first_call == "clock") CHECK(cuptiActivityRegisterTimestampCallback([] { return std::uint64_t{1}; }));
    if (const auto first = calls.extract(first_call)) CHECK(first.mapped()());
    if (first_call != "enable") CHECK(simgpu::tool_activity().tracing ? 1 : 0);  // kerntap has let go
    for (const auto& [name, call] : calls) CHECK(call());
  }

  void stop() {
    CHECK(cudaDeviceSynchronize());
    CHECK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    std::printf("other_tool_kernels %d\n", kernels.load());
  }

 private:
  static void request(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
    *size = 4096;
    *buffer = new std::uint8_t[*size]();
    *max_records = 0;
  }

  // It frees no buffer, since some are not its own.
  static void complete(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                       std::size_t /*size*/, std::size_t used) {
    for (CUpti_Activity* record = nullptr;
         cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
      if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) ++kernels;
    }
  }

  static inline std::atomic<int> kernels{0};
};

// The other tool comes "early", before CUDA starts, or inside kerntap's cycle with the call that `when`
// names. It sees 100 kernels, of which 60 come after the stop.
void other_tool(const char* when) {
  OtherTool tool;
  const bool early = std::string(when) == "early";
  if (early) tool.start("subscribe");
  CHECK(cudaProfilerStart());
  if (!early) tool.start(when);
  ticks(40);
  CHECK(cudaProfilerStop());
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  ticks(60);
  tool.stop();
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(const char*)> cases = {
      {"names", names},           {"payloads", payloads},   {"unbalanced", unbalanced},
      {"racing", racing},         {"flood", flood},         {"full_queue", full_queue},
      {"tool_work", tool_work},   {"peer_copy", peer_copy}, {"failed_launch", failed_launch},
      {"other_tool", other_tool},
  };
  cases.at(argv[1])(argc > 2 ? argv[2] : "");
  CHECK(cudaDeviceSynchronize());
}
