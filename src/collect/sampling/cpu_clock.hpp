// A running thread's registers and stack, which the kernel copies on a timer of its own. The thread gets no
// signal.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "collect/sampling/remote_memory.hpp"
#include "support/descriptor.hpp"

struct perf_event_mmap_page;

namespace kerntap::collect {

struct ThreadRegisters {
  RemoteAddress program_counter = 0;
  RemoteAddress stack_pointer = 0;
  std::optional<RemoteAddress> frame_pointer{};
};

class CpuClock {
 public:
  // Null with errno set if the system refuses. It starts switched off.
  static std::unique_ptr<CpuClock> open(std::uint32_t tid);
  CpuClock(Descriptor event, perf_event_mmap_page* ring) : event_(std::move(event)), ring_(ring) {}
  CpuClock(const CpuClock&) = delete;
  CpuClock& operator=(const CpuClock&) = delete;
  ~CpuClock();

  // A copy is made each `period_ns` of the thread's running. 0 switches it off, and discards what is unread.
  void set_period(std::int64_t period_ns);

  struct Copy {
    ThreadRegisters registers;
    wire::Bytes stack;  // from the stack pointer up; valid until the next call
  };
  // The newest since the last call.
  std::optional<Copy> take();

 private:
  void copy_out(std::uint64_t position, std::span<char> into) const;

  Descriptor event_;
  perf_event_mmap_page* ring_;
  std::int64_t period_ns_ = 0;
  std::vector<char> record_;
};

}  // namespace kerntap::collect
