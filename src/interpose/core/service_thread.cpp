#include "interpose/core/service_thread.hpp"

#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>

#include "interpose/core/cycles.hpp"
#include "interpose/core/segments.hpp"
#include "interpose/core/session.hpp"
#include "interpose/host/manners.hpp"
#include "wire/doorbell.hpp"

namespace kerntap::interpose::service_thread {
namespace {

constexpr std::int64_t kLongestSleepNs = wire::kSecond / 4;
constexpr std::int64_t kExitFlushNs = wire::kSecond / 2;

constinit std::atomic<bool> started{false};
constinit std::atomic<bool> exit_flush_wanted{false};

// A process whose main thread called pthread_exit ends with its last thread, which must not be this one.
bool is_last_thread() {
  constexpr nlink_t kDotsLeaderAndSelf = 4;
  struct stat tasks{};
  char target = 0;
  return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == kDotsLeaderAndSelf &&
         readlink("/proc/self/exe", &target, 1) < 0;
}

void take_command(wire::Area& area) {
  const std::uint32_t posted = area.commands_posted.load();
  if (posted == area.commands_taken.load()) return;
  wire::Command command = area.command;
  command.step_name.back() = '\0';
  cycles::obey(command);
  area.commands_taken.store(posted);
}

void* serve(void* /*unused*/) {
  prctl(PR_SET_NAME, "kerntap");
  wire::Area& area = session::area();
  while (!is_last_thread()) {
    const std::uint32_t rings = area.doorbell.load();
    take_command(area);
    if (exit_flush_wanted) {
      if (LateRecords* late = late_records()) late->finish(kExitFlushNs / 2);
      exit_flush_wanted = false;
    }
    const std::int64_t next_timer = cycles::run_timers();
    const std::int64_t due = std::min(next_timer, segments::drain());
    wire::await_doorbell(area, rings, std::clamp<std::int64_t>(due - wire::clock_ns(), 0, kLongestSleepNs));
  }
  return nullptr;
}

}  // namespace

void start() {
  if (!started.exchange(true) && !start_thread(serve)) {
    session::note("no thread could be started, so timers, triggers and periodic GPU flushes do not work");
  }
}

void flush_for_exit() {
  if (!started || late_records() == nullptr) return;
  exit_flush_wanted = true;
  wire::ring_doorbell(session::area());
  wait_for(kExitFlushNs, [] { return !exit_flush_wanted; });
}

void after_fork() {
  started = false;
  exit_flush_wanted = false;
}

}  // namespace kerntap::interpose::service_thread
