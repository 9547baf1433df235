// extremes CASE COUNT [PLUGIN...]: does one thing more often, or on a larger scale, than programs usually do.
#include <cuda_profiler_api.h>
#include <malloc.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "simgpu/program.hpp"

namespace {

char** plugins = nullptr;

void range(const char* name) {
  nvtxRangePushA(name);
  nvtxRangePop();
}

void mark_in(nvtxDomainHandle_t domain, nvtxStringHandle_t text) {
  nvtxEventAttributes_t event{};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = text;
  nvtxDomainMarkEx(domain, &event);
}

[[gnu::noinline]] void load_and_unload(const char* plugin) {
  void* handle = dlopen(plugin, RTLD_NOW);
  if (handle == nullptr || dlclose(handle) != 0) std::abort();
}

void unloads(long count) {
  cudaDeviceSynchronize();
  for (long round = 0; round < count; ++round) load_and_unload(plugins[0]);
  for (int round = 0; round < 100; ++round) load_and_unload(plugins[round % 2]);
}

// The children come while this thread is known to kerntap but has recorded nothing.
void bare_forks(long count) {
  range("before");
  for (long child = 0; child < count; ++child) {
    if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
      range("child");
      _exit(0);
    }
    wait(nullptr);
  }
  cudaProfilerStart();
  for (int index = 0; index < 10000; ++index) range("parent");
  cudaProfilerStop();
}

void lock_memory(long count) {
  range("before");
  if (mlockall(MCL_CURRENT | MCL_FUTURE) != 0) return;
  for (long index = 0; index < count; ++index) range("locked");
  std::cout << std::ifstream("/proc/self/status").rdbuf();
}

void adopt_orphans(long /*count*/) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  range("reaper");
  while (wait(nullptr) > 0) {
  }
}

// Prints the heap's bytes for each string.
void register_strings(long count) {
  const auto handle_of = [](long index) {
    return nvtxDomainRegisterStringA(nullptr, ("string " + std::to_string(index)).c_str());
  };
  nvtxStringHandle_t first = handle_of(0);
  const std::size_t before = mallinfo2().uordblks;
  for (long index = 1; index < count; ++index) handle_of(index);
  std::printf("%zu\n", (mallinfo2().uordblks - before) / count);
  if (handle_of(0) != first) std::abort();
  for (long index = 0; index < count; index += 1000) mark_in(nullptr, handle_of(index));
}

[[gnu::noinline]] void descend(long depth) {  // NOLINT(misc-no-recursion)
  depth > 0 ? descend(depth - 1) : static_cast<void>(cudaFree(nullptr));
  asm volatile("");
}

void name_threads(long count) {
  for (long index = 0; index < count; ++index) nvtxNameOsThreadA((1 << 30) + index, "other");
  nvtxNameOsThreadA(gettid(), "newest");
  cudaProfilerStart();
  range("named");
  cudaProfilerStop();
}

void live_threads(long count) {
  static pthread_barrier_t all_live;
  pthread_barrier_init(&all_live, nullptr, count);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::size_t{1} << 17);
  std::vector<pthread_t> threads(count);
  const auto body = [](void*) -> void* {
    nvtxMarkA("live");
    pthread_barrier_wait(&all_live);
    return nullptr;
  };
  for (pthread_t& thread : threads) {
    if (pthread_create(&thread, &attributes, body, nullptr) != 0) _exit(77);
  }
  for (const pthread_t thread : threads) pthread_join(thread, nullptr);
}

// Has a frame pointer and no unwind tables, as code from a JIT does.
void through_generated_code(long count) {
#if defined(__x86_64__)
  // push %rbp; mov %rsp, %rbp; call *%rsi; leave; ret
  constexpr unsigned char kCode[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0xc9, 0xc3};
  void* page = mmap(nullptr, sizeof kCode, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memcpy(page, kCode, sizeof kCode);
  mprotect(page, sizeof kCode, PROT_READ | PROT_EXEC);
  for (long index = 0; index < count; ++index)
    reinterpret_cast<void (*)(long, void (*)(long))>(page)(0, descend);
#else
  for (long index = 0; index < count; ++index) descend(0);
#endif
}

template <void (*Case)(long)>
void twice(long count) {
  Case(count);
  Case(count + 1);
}

void long_name(long size) { range(std::string(size, 'n').c_str()); }
void long_wide_name(long size) { nvtxMarkW(std::wstring(size, L'w').c_str()); }
void long_domain(long size) {
  mark_in(nvtxDomainCreateA(std::string(size, 'd').c_str()), nvtxDomainRegisterStringA(nullptr, "mark"));
}

// Each wait is for an event that was recorded that many events ago.
void many_events(long count) {
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  std::vector<cudaEvent_t> events(count);
  for (cudaEvent_t& event : events) {
    cudaEventCreate(&event);
    cudaEventRecord(event, stream);
  }
  for (cudaEvent_t event : events) cudaEventSynchronize(event);
}

const std::map<std::string, void (*)(long)> kCases{
    {"events", many_events},
    {"unloads", unloads},
    {"bare-forks", bare_forks},
    {"lock-memory", lock_memory},
    {"adopt-orphans", adopt_orphans},
    {"strings", register_strings},
    {"generated-code", through_generated_code},
    {"named-threads", name_threads},
    {"live-threads", live_threads},
    {"deep-stack", twice<descend>},
    {"long-name", twice<long_name>},
    {"long-wide-name", twice<long_wide_name>},
    {"long-domain", twice<long_domain>},
};

}  // namespace

int main(int /*argc*/, char** argv) {
  plugins = argv + 3;
  kCases.at(argv[1])(std::strtol(argv[2], nullptr, 10));
  asm volatile("");  // not a tail call
}
