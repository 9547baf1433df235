// The host clock that both processes read.
#pragma once

#include <cstdint>
#include <ctime>

#include "wire/cpu.hpp"

namespace kerntap::wire {

using Ticks = std::uint64_t;

constexpr std::int64_t kMillisecond = 1'000'000;
constexpr std::int64_t kSecond = 1'000'000'000;

inline std::int64_t clock_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

// The collector chooses `use_counter` for the whole run.
inline Ticks read_ticks(bool use_counter) {
  if (use_counter) [[likely]] {
    return processor::read_counter();
  }
  return static_cast<Ticks>(clock_ns());
}

}  // namespace kerntap::wire
