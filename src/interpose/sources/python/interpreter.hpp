// Follows the interpreter's life, and gets the GIL for the hooks that a cycle needs in it.
#pragma once

#include <pthread.h>

#include <atomic>

#include "interpose/core/source.hpp"

namespace kerntap::interpose::python {

enum class State : char {
  Absent,       // no interpreter has been seen
  Unsupported,  // nothing of it may be used
  Running,
  Exiting,  // it is about to free the frames of every thread but `exiting_thread`
};
inline std::atomic<State> state{State::Absent};
inline pthread_t exiting_thread;

inline bool frames_are_readable() {
  const State now = state.load(std::memory_order_acquire);
  return now == State::Running ||
         (now == State::Exiting && pthread_equal(exiting_thread, pthread_self()) != 0);
}

// True if `api` is loaded and the calling thread may use it.
bool holds_gil();

class InterpreterSource final : public Source {
 public:
  void attach() override;
  void update(const Needs& needs) override;
  void after_fork() override;

 private:
  bool greeted_ = false;
};
inline constinit InterpreterSource source;

}  // namespace kerntap::interpose::python
