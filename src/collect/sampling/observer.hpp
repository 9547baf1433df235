// Takes one look at one thread of a process: its state, and its Python or native stack.
#pragma once

#include <unordered_map>

#include "collect/sampling/remote_python.hpp"
#include "collect/sampling/remote_unwinder.hpp"
#include "collect/sampling/sample_log.hpp"
#include "collect/sampling/thread_probe.hpp"

namespace kerntap::collect {

struct ObservedThread {
  ObservedThread(int pid, std::uint32_t id) : tid(id), probe(pid, id) {}

  std::uint32_t tid;
  ThreadProbe probe;
  std::unique_ptr<CpuClock> clock;

  void stop_clock() const {
    if (clock) clock->set_period(0);
  }
};

class Observer {
 public:
  // `cpu_clock_refusal` is why none may be opened, or empty.
  Observer(int pid, const wire::Area& area, SampleLog& log, std::string cpu_clock_refusal)
      : pid_(pid), area_(area), log_(log), cpu_clock_refusal_(std::move(cpu_clock_refusal)), unwinder_(pid) {}

  struct Wish {
    wire::Content content;
    std::int64_t period_ns = 0;  // until the next look
    std::int64_t silent_ns = 0;
    bool is_for_dump = false;
  };
  struct Look {
    Sighting sighting;
    bool awaits_stack = false;  // it runs native code, and the kernel has made no new copy
  };
  // Nothing if the thread is gone, or moved while it was read.
  std::optional<Look> look(ObservedThread& thread, const Wish& wish);

  // Null while the process has no interpreter.
  RemotePython* python();

 private:
  bool add_running_frames(ObservedThread& thread, const Wish& wish, SeenStack& stack);
  std::shared_ptr<const SeenStack> shared(SeenStack stack);

  int pid_;
  const wire::Area& area_;
  SampleLog& log_;
  std::string cpu_clock_refusal_;
  std::unique_ptr<RemotePython> python_;
  RemoteUnwinder unwinder_;
  PageCopies pages_;
  std::unordered_map<std::size_t, std::weak_ptr<const SeenStack>> stacks_;  // by hash
};

}  // namespace kerntap::collect
