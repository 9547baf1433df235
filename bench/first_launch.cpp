// Prints the median time, in microseconds, of the first launch of each of many new threads.
//
//   first_launch ending|staying COUNT
//
// A thread that follows one that has ended can take over its memory; beside threads that stay it cannot.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <latch>
#include <semaphore>
#include <string_view>
#include <thread>
#include <vector>

#include "simgpu/program.hpp"
#include "wire/ticks.hpp"

namespace {

const simgpu::Kernel kKernel("work");

[[gnu::noinline]] double time_launch(int depth) {  // NOLINT(misc-no-recursion)
  if (depth > 0) {
    const double microseconds = time_launch(depth - 1);
    asm volatile("");  // not a tail call
    return microseconds;
  }
  const std::int64_t began = kerntap::wire::clock_ns();
  kKernel.launch();
  return static_cast<double>(kerntap::wire::clock_ns() - began) / 1000;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  constexpr int kDepth = 28;  // 32 frames with the thread's own
  const bool stays = std::string_view(argv[1]) == "staying";
  std::vector<double> times(std::strtol(argv[2], nullptr, 10));
  time_launch(kDepth);
  std::binary_semaphore launched(0);
  std::latch all_done(1);
  std::vector<std::jthread> threads;
  for (double& time : times) {
    threads.emplace_back([&] {
      time = time_launch(kDepth);
      launched.release();
      if (stays) all_done.wait();
    });
    launched.acquire();
    if (!stays) threads.clear();
  }
  all_done.count_down();
  std::ranges::sort(times);
  std::printf("%.1f\n", times[times.size() / 2]);
}
