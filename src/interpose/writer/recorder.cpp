#include "interpose/writer/recorder.hpp"

#include <sys/prctl.h>

#include "interpose/core/cycles.hpp"
#include "interpose/core/session.hpp"
#include "interpose/host/manners.hpp"

namespace kerntap::interpose {
namespace {

constinit std::atomic<wire::Token> last_shared_token{0};

bool is_left_out(const ThreadState& thread) {
  return cycles::content().threads == wire::Threads::Starter && thread.role != wire::Role::Autograd &&
         thread.tid != cycles::starter_tid();
}

// A segment must be readable alone, so each thread first says who it is and what it is inside.
void introduce(ThreadState& thread) {
  Stream& stream = thread.stream;
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  stream.write(wire::Label{.value = stream.text(name.data())}, wire::Labelled::OwnThread);
  for (Source* source : all_sources()) source->introduce(thread);
}

}  // namespace

ThreadState* Recorder::enter_segment(Purpose purpose) {
  // Closing a span is no reason to start: a forked child inherits open ones.
  if (purpose == Purpose::Detail && active_segment.epoch.load() == kNotStarted) return nullptr;
  if (!session::start()) return nullptr;
  ThreadState* thread = thread_state();
  const wire::Epoch epoch = active_segment.epoch.load(std::memory_order_acquire);
  if (epoch == kIdle) return nullptr;
  if (thread == nullptr || thread->stream.busy) {
    if (purpose == Purpose::Event) count_dropped();
    return nullptr;
  }
  if (thread->muted_epoch == epoch) return nullptr;
  if (thread->stream.epoch() != epoch && is_left_out(*thread)) {
    thread->muted_epoch = epoch;
    return nullptr;
  }
  thread->stream.busy = true;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (thread->stream.epoch() != epoch) {
    const SystemCallGuard system_calls;
    thread->content = cycles::content();
    thread->stream.bind(epoch, thread->role);
    introduce(*thread);
  }
  return thread;
}

wire::Token shared_token() {
  return last_shared_token.fetch_add(1, std::memory_order_relaxed) | wire::kSharedToken;
}

void count_dropped(std::uint64_t events) {
  const wire::Epoch epoch = active_segment.epoch.load(std::memory_order_acquire);
  if (epoch >= wire::kFirstEpoch) session::area().segment(epoch).dropped.fetch_add(events);
}

void become_autograd_worker() {
  ThreadState* thread = thread_state();
  if (thread == nullptr || thread->role == wire::Role::Autograd || thread->stream.busy) return;
  thread->role = wire::Role::Autograd;
  thread->muted_epoch = 0;
  thread->stream.bind(kUnbound, thread->role);  // the next Recorder binds it again, in its new role
}

}  // namespace kerntap::interpose
