#include "interpose/stacks/fork_guard.hpp"

#include <link.h>

#include "interpose/core/session.hpp"
#include "interpose/host/loader.hpp"
#include "interpose/host/manners.hpp"

namespace kerntap::interpose::stacks {
namespace {

constexpr std::uint32_t kLoaderUnchecked = 1U << 30;
constexpr std::uint32_t kLocksLost = 1U << 31;
constexpr std::int64_t kPatienceNs = 2 * wire::kSecond;

constinit std::atomic<bool> loader_answered{false};
constinit std::atomic<bool> forked_in_peace{true};

bool anyone_unwinding() {
  for (const ThreadState* thread = first_thread_state(); thread != nullptr; thread = thread->next) {
    if (thread->unwinding.load()) return true;
  }
  return false;
}

// One of the program's own threads may have held the loader's lock at the fork. Trying it on another thread
// is the only way to find out without hanging the program.
bool loader_is_usable() {
  const auto probe = [](void*) -> void* {
    dl_iterate_phdr([](dl_phdr_info*, std::size_t, void*) { return 1; }, nullptr);
    loader_answered = true;
    return nullptr;
  };
  return loader_is_sound() && start_thread(probe) &&
         wait_for(kPatienceNs / 4, [] { return loader_answered.load(); });
}

}  // namespace

bool ForkGuard::overcome_obstacles() {
  const SystemCallGuard system_calls;
  if ((obstacles & kLoaderUnchecked) != 0) {
    if ((obstacles & kLocksLost) != 0 || !loader_is_usable()) {
      obstacles |= kLocksLost;
      session::note(
          "a process was forked while another thread was in the loader; it has no native stacks, and may "
          "lack NVTX ranges");
    }
    obstacles &= ~kLoaderUnchecked;
  }
  if ((obstacles & kLocksLost) != 0) return false;
  thread_.unwinding.store(false);
  return wait_for(kPatienceNs, [this] {
    thread_.unwinding.store(obstacles.load() == 0);
    return obstacles.load() == 0 && thread_.unwinding.load();
  });
}

void before_fork() {
  ++ForkGuard::obstacles;
  const ThreadState* own = this_thread_state;
  forked_in_peace =
      (own == nullptr || !own->unwinding) && wait_for(kPatienceNs, [] { return !anyone_unwinding(); });
}

void after_fork_in_parent() { --ForkGuard::obstacles; }

void in_forked_child() {
  loader_answered = false;
  ForkGuard::obstacles =
      kLoaderUnchecked | (ForkGuard::obstacles & kLocksLost) | (forked_in_peace ? 0 : kLocksLost);
}

}  // namespace kerntap::interpose::stacks
