// Unwinding takes the loader's lock and libunwind's own. glibc resets neither in a forked child, so a fork
// in the middle of an unwind would leave the child unable to unwind, dlopen or throw.
#pragma once

#include "interpose/writer/thread_state.hpp"

namespace kerntap::interpose::stacks {

// While one of these is true, other threads' forks wait. False if unwinding is not safe now.
class ForkGuard {
 public:
  explicit ForkGuard(ThreadState& thread) : thread_(thread) {
    thread.unwinding.store(true);
    safe_ = obstacles.load() == 0 || overcome_obstacles();
  }
  ~ForkGuard() { thread_.unwinding.store(false, std::memory_order_release); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

  explicit operator bool() const { return safe_; }

  // Forks under way, and the flags of fork_guard.cpp.
  static inline std::atomic<std::uint32_t> obstacles{0};

 private:
  bool overcome_obstacles();

  ThreadState& thread_;
  bool safe_;
};

void before_fork();
void after_fork_in_parent();
void in_forked_child();

}  // namespace kerntap::interpose::stacks
