// planted_host_work STEPS SECONDS [marked]: the C++ twin of planted_costs.py.
#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// clang-format off
[[gnu::noinline]] void compute(Seconds length) {
  for (const auto end = Clock::now() + length; Clock::now() < end;) for (int i = 0; i < 50; ++i) asm volatile("");  // line: compute
}

[[gnu::noinline]] void rest(Seconds length) {
  std::this_thread::sleep_for(length);  // line: rest
  asm("");
}

[[gnu::noinline]] void join(Seconds length) {
  std::thread([length] { std::this_thread::sleep_for(length); })  // line: helper
      .join();  // line: join
}
// clang-format on

int main(int count, char** arguments) {
  const Seconds length(std::strtod(arguments[2], nullptr));
  Seconds took[3]{};
  const auto timed = [&](int index, void (*work)(Seconds)) {
    if (count > 3) cudaDeviceSynchronize();
    const auto began = Clock::now();
    work(length);
    took[index] += Clock::now() - began;
  };
  cudaDeviceSynchronize();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  for (long step = std::strtol(arguments[1], nullptr, 10); step > 0; --step) {
    timed(0, compute);
    timed(1, rest);
    timed(2, join);
    cudaDeviceSynchronize();
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::printf(R"({"took": {"compute": %f, "rest": %f, "join": %f}})", took[0].count(), took[1].count(),
              took[2].count());
}
