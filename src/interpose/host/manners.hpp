// Small guards for running inside someone else's process.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "wire/settings.hpp"
#include "wire/ticks.hpp"

namespace kerntap::interpose {

// For any path that makes system calls: keeps errno, and keeps a pending cancellation from ending the
// thread inside the shim.
class SystemCallGuard {
 public:
  SystemCallGuard() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); }
  ~SystemCallGuard() {
    pthread_setcancelstate(cancel_state_, nullptr);
    errno = errno_;
  }
  SystemCallGuard(const SystemCallGuard&) = delete;
  SystemCallGuard& operator=(const SystemCallGuard&) = delete;

 private:
  int errno_ = errno;
  int cancel_state_ = 0;
};

class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t before_{};
};

inline std::uint32_t current_tid() { return static_cast<std::uint32_t>(syscall(SYS_gettid)); }

// A detached thread that never takes the program's signals.
inline bool start_thread(void* (*body)(void*)) {
  const SignalsBlocked blocked;
  pthread_t thread{};
  return pthread_create(&thread, nullptr, body, nullptr) == 0 && pthread_detach(thread) == 0;
}

// Zero-filled, and outside the program's heap. Null on failure.
inline void* map_pages(std::size_t size) {
  void* pages =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  madvise(pages, size, MADV_NOHUGEPAGE);  // neighbouring sparse tables would otherwise become resident
  return pages;
}

// A base for objects on the heap. When memory has run out, `new` gives null instead of ending the program.
struct OnHeap {
  static void* operator new(std::size_t size) noexcept { return std::malloc(size); }
  static void operator delete(void* memory) { std::free(memory); }
};

// The kernel reads the new signal set before it rejects the operation, so EFAULT means unreadable. Sets
// errno.
inline bool is_readable(const void* byte) {
  constexpr std::uintptr_t kSetSize = 8;
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(byte) & ~(kSetSize - 1);
  errno = EFAULT;
  if (address != 0) syscall(SYS_rt_sigprocmask, ~0, address, nullptr, kSetSize);
  return errno != EFAULT;
}

// Polls until `done()` or until `timeout_ns` has passed. Returns the last answer.
template <class Done>
bool wait_for(std::int64_t timeout_ns, Done done) {
  if (done()) return true;
  const SystemCallGuard system_calls;
  const std::int64_t deadline = wire::clock_ns() + timeout_ns;
  while (wire::clock_ns() < deadline) {
    const timespec pause{0, 50'000};
    nanosleep(&pause, nullptr);
    if (done()) return true;
  }
  return false;
}

template <std::size_t Capacity>
void assign(wire::FixedText<Capacity>& target, std::string_view text) {
  target[text.copy(target.data(), Capacity - 1)] = '\0';
}

inline std::string_view file_name(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

}  // namespace kerntap::interpose
