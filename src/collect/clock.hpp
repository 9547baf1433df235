// Pairs the processes' ticks with Unix time. The counter is the machine's, so the collector can do it for
// them.
#pragma once

#include "wire/recording_format.hpp"

namespace kerntap::collect {

// Whether the kernel's list of clock sources has the processor's own counter, and not just one that is
// derived from it.
bool lists_counter(const std::string& clock_sources);

class Clock {
 public:
  Clock();

  [[nodiscard]] bool uses_counter() const { return use_counter_; }
  [[nodiscard]] wire::Ticks ticks() const { return wire::read_ticks(use_counter_); }
  [[nodiscard]] wire::ClockPoint point() const;
  [[nodiscard]] const wire::ClockPoint& first_point() const { return first_point_; }

  // Kineto's base: the start of the quarter year, so that all hosts of a job share it.
  [[nodiscard]] std::int64_t base_ns() const;

 private:
  bool use_counter_;
  // Fixed at the start, so that setting the system's clock cannot bend a trace.
  std::int64_t unix_minus_monotonic_ns_;
  wire::ClockPoint first_point_;
};

}  // namespace kerntap::collect
