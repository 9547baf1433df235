// The one state machine that opens and closes cycles, whatever asks for it: start and stop calls, ranges,
// steps, timers, triggers or the parent process.
#pragma once

#include <cstdint>
#include <string_view>

#include "wire/greeting.hpp"

namespace kerntap::interpose::cycles {

// What the hooks of a source must deliver.
struct Needs {
  bool recording = false;
  wire::Content content;         // meaningful while recording
  bool range_names = false;      // call `duties_of` for every range, outside cycles too
  bool optimizer_steps = false;  // call `step_ended` at each optimizer step, outside cycles too

  bool operator==(const Needs&) const = default;
};

// A producer of events that has hooks to install and remove. Sources are never destroyed.
class Source {
 public:
  // Called when the needs change: before a cycle opens, and after it closes. It runs on any thread, under
  // the state machine's lock, so it must not call into `cycles` or wait for a thread that may.
  virtual void update(const Needs& needs) = 0;
  // In a forked child, before anything else. The child's session starts at its first event, with `update`.
  virtual void after_fork() {}

 protected:
  ~Source() = default;
};

// Starts the session, and calls `source.update` at once unless kerntap has stepped aside. Add a source again
// when it has new means of meeting the needs.
void add_source(Source& source);

// What the open or the last cycle records. Cheap.
wire::Content content();

// cudaProfilerStart and cudaProfilerStop.
void start_called();
void stop_called();
bool in_started_cycle();

// What a range means to the state machine, by its name.
enum Duty : std::uint8_t { kBoundsCycle = 1, kEndsStep = 2 };
std::uint8_t duties_of(std::string_view name);
// For a range with duties, outside any Recorder: before its begin is recorded, and after its end is.
[[gnu::cold, gnu::noinline]] void range_opening(std::uint8_t duties);
[[gnu::cold, gnu::noinline]] void range_closed(std::uint8_t duties);

// Outside any Recorder, after the step's own span has ended.
void step_ended();

// For the session and the service thread.
void begin_process(const wire::Welcome& welcome);
void end_process(wire::EndReason reason);
void after_fork();
void obey(const wire::Command& command);
// Acts on timers that are due. Returns when the next one is, on CLOCK_MONOTONIC.
std::int64_t run_timers();
// The thread that opened the cycle.
std::uint32_t starter_tid();

}  // namespace kerntap::interpose::cycles
