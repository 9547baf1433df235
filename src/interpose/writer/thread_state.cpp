#include "interpose/writer/thread_state.hpp"

#include <mutex>
#include <new>

#include "interpose/core/session.hpp"
#include "interpose/host/manners.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose {
namespace {

struct Registry {
  std::mutex mutex;
  std::atomic<ThreadState*> all{nullptr};
  ThreadState* free = nullptr;
};
constinit Registry registry;
constinit pthread_once_t key_once = PTHREAD_ONCE_INIT;
constinit pthread_key_t exit_key = 0;

// A later destructor that makes an event gets a new state, and this runs again.
void retire(void* pointer) {
  auto* state = static_cast<ThreadState*>(pointer);
  const SignalsBlocked blocked;
  this_thread_state = nullptr;
  if (active_segment.epoch.load() == kNotStarted) return;  // a parent's state, after a fork with no handlers
  state->submitting_in = 0;
  state->stream.close();
  const std::lock_guard lock(registry.mutex);
  state->next_free = registry.free;
  registry.free = state;
}

ThreadState* take_state() {
  const std::lock_guard lock(registry.mutex);
  if (ThreadState* state = registry.free) {
    registry.free = state->next_free;
    return state;
  }
  void* pages = map_pages(sizeof(ThreadState));
  if (pages == nullptr) return nullptr;
  auto* state = new (pages) ThreadState;
  state->next = registry.all.load();
  registry.all.store(state);
  return state;
}

}  // namespace

ThreadState* create_thread_state() {
  if (!session::start()) return nullptr;
  if (this_thread_state != nullptr) return this_thread_state;  // opening the first cycle made it

  const SystemCallGuard system_calls;
  const SignalsBlocked blocked;
  pthread_once(&key_once, [] { pthread_key_create(&exit_key, retire); });
  ThreadState* state = take_state();
  if (state == nullptr) return nullptr;
  state->tid = current_tid();
  state->last_token = 0;
  state->muted_epoch = 0;
  state->role = wire::Role::Host;
  state->stream.busy = false;
  state->unwinding = false;
  state->submitting_in = 0;
  state->call = {};
  state->range_depth = 0;
  state->module_depth = 0;
  state->readable_stack = {};
  state->stream.open(session::pool(), state->tid);
  state->stream.bind(kUnbound, state->role);
  pthread_setspecific(exit_key, state);
  return this_thread_state = state;
}

ThreadState* first_thread_state() { return registry.all.load(); }

void reset_thread_states() {
  new (&registry) Registry;
  if (this_thread_state != nullptr) pthread_setspecific(exit_key, nullptr);
  this_thread_state = nullptr;
}

}  // namespace kerntap::interpose
