// Makes one kind of event many times and prints, as JSON, what one cost.
//
//   events WORK COUNT [THREADS [DEPTH]]
//
// WORK is reads, range, launch or backtrace; the last two may end in -varied or -realigned, and any in -tail.
// A COUNT of 0 reads counts from standard input, one per line, and answers each.
#include <alloca.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "wire/ticks.hpp"
#ifdef BENCH_ON_SIMULATOR
#include "simgpu/program.hpp"
#endif

namespace {

using kerntap::processor::read_counter;
using kerntap::wire::clock_ns;

constexpr int kFramesOutsideDescend = 6;  // the C library's, main's or the thread's, and the loop's

volatile std::uint64_t sink = 0;
int (*unwind)(void**, int) = nullptr;

void reads() {
  const std::uint64_t first = read_counter();
  sink = read_counter() - first;
}

// Names of mixed lengths, in an order too long for a processor to learn.
const std::vector<const char*> kRangeNames = [] {
  constexpr std::array kNames{
      "io",
      "step",
      "forward",
      "backward",
      "allreduce",
      "decode_token",
      "layer.11.attention",
      "Optimizer.step#AdamW.step",
      "ncclGroupEnd",
      "encoder.layers.23.mlp.down_proj",
      "model.decoder.layers.7.self_attn.q_proj (batch 32)",
      "aten::addmm, seq = 1042, op_id = 77310, sizes = [[768], [4096, 768], [768, 768], [], []]"};
  std::minstd_rand random(1);
  std::vector<const char*> order(std::size_t{1} << 14);
  for (const char*& name : order) name = kNames[random() % kNames.size()];
  return order;
}();

void range() {
  static thread_local std::uint16_t turn = 0;
  nvtxRangePushA(kRangeNames[turn++ % (std::size_t{1} << 14)]);
  nvtxRangePop();
}

#ifdef BENCH_ON_SIMULATOR
const simgpu::Kernel kKernel(
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_");
void launch() { kKernel.launch(); }
#else
void launch() { cudaLaunchKernel(nullptr, dim3(), dim3(), nullptr, 0, nullptr); }
#endif

// The least that a profiler with stacks could do.
void backtrace() {
  std::array<void*, 256> frames;
  sink = unwind(frames.data(), frames.size());
  reads();
}

template <void (*Work)(), int Site>
[[gnu::noinline]] void call_site() {
  Work();
  sink = Site;
}

// From each of many call sites in turn, all at one depth: the hardest stacks to tell apart.
template <void (*Work)()>
void varied() {
  static constexpr auto kSites = []<int... Sites>(std::integer_sequence<int, Sites...>) {
    return std::array{call_site<Work, Sites>...};
  }(std::make_integer_sequence<int, 256>());
  static thread_local std::size_t turn = 0;
  kSites[turn++ % kSites.size()]();
}

// Through a frame that is realigned and of no fixed size, which kerntap must unwind every time.
template <void (*Work)()>
void realigned() {
  alignas(128) const char aligned = 0;
  asm volatile("" : : "r"(&aligned), "r"(alloca(sink % 2 + 1)));
  Work();
  asm volatile("");
}

template <void (*Work)()>
auto with_stack(std::string_view name) {
  return name.ends_with("-varied") ? varied<Work> : name.ends_with("-realigned") ? realigned<Work> : Work;
}

struct Cost {
  double wall_ns = 0;
  double cpu_ns = 0;
  double tail_ns = 0;  // the 99.9th percentile
};

[[gnu::noinline]] Cost measure(void (*work)(), long count, bool with_tail) {
  std::vector<std::uint32_t> ticks(with_tail ? count : 0);
  work();
  const std::int64_t wall = clock_ns();
  const std::int64_t cpu = clock_ns(CLOCK_THREAD_CPUTIME_ID);
  const std::uint64_t first = read_counter();
  std::uint64_t before = first;
  for (long index = 0; index < count; ++index) {
    work();
    if (!with_tail) continue;
    const std::uint64_t now = read_counter();
    ticks[index] = static_cast<std::uint32_t>(now - before);
    before = now;
  }
  const auto each = [count](std::int64_t ns) { return static_cast<double>(ns) / static_cast<double>(count); };
  Cost cost{each(clock_ns() - wall), each(clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu)};
  if (with_tail) {
    const auto tail = ticks.begin() + count * 999 / 1000;
    std::nth_element(ticks.begin(), tail, ticks.end());
    cost.tail_ns = *tail * cost.wall_ns / each(static_cast<std::int64_t>(before - first));
  }
  return cost;
}

[[gnu::noinline]] Cost descend(int depth, void (*work)(), long count,
                               bool with_tail) {  // NOLINT(misc-no-recursion)
  const Cost cost = depth > 1 ? descend(depth - 1, work, count, with_tail) : measure(work, count, with_tail);
  sink = depth;  // not a tail call
  return cost;
}

void report(void (*work)(), long count, int thread_count, int depth, bool with_tail) {
  std::vector<Cost> costs(thread_count);
  const auto run = [&](int index) {
    costs[index] = descend(depth - kFramesOutsideDescend, work, count / thread_count, with_tail);
  };
  std::vector<std::jthread> threads;
  for (int index = 1; index < thread_count; ++index) threads.emplace_back(run, index);
  run(0);
  threads.clear();
  Cost mean;
  for (const Cost& cost : costs)
    mean = {mean.wall_ns + cost.wall_ns / thread_count, mean.cpu_ns + cost.cpu_ns / thread_count,
            std::max(mean.tail_ns, cost.tail_ns)};
  std::printf("{\"wall_ns\": %.2f, \"cpu_ns\": %.2f, \"tail_ns\": %.0f}\n", mean.wall_ns, mean.cpu_ns,
              mean.tail_ns);
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const auto number = [&](int index, long otherwise) {
    return index < argc ? std::strtol(argv[index], nullptr, 10) : otherwise;
  };
  const std::string_view name = argv[1];
  void (*work)() = name.starts_with("reads")    ? reads
                   : name.starts_with("range")  ? range
                   : name.starts_with("launch") ? with_stack<launch>(name)
                                                : with_stack<backtrace>(name);
  if (name.starts_with("backtrace"))
    unwind = reinterpret_cast<decltype(unwind)>(dlsym(dlopen("libunwind.so.8", RTLD_NOW), "unw_backtrace"));
  const auto run = [&](long count) {
    report(work, count, static_cast<int>(number(3, 1)), static_cast<int>(number(4, 32)),
           name.ends_with("-tail"));
  };
  if (number(2, 0) > 0) {
    run(number(2, 0));
    return 0;
  }
  for (std::array<char, 32> line{}; std::fgets(line.data(), line.size(), stdin) != nullptr;)
    run(std::strtol(line.data(), nullptr, 10));
}
