// The one way in which hooks write host events:
//
//   if (Recorder recorder; recorder) token = recorder.begin(wire::Span::Operator, recorder->text(name));
//   ...
//   end_span(token);
//
// Once warm this takes no lock, makes no system call and allocates nothing. It never changes errno.
#pragma once

#include <atomic>

#include "interpose/writer/thread_state.hpp"

namespace kerntap::interpose {

constexpr wire::Epoch kNotStarted = 0;
constexpr wire::Epoch kIdle = 1;

// The segment being recorded, or one of the two values above. Alone on a page that the kernel zeroes in any
// child, even one forked without the fork handlers.
struct alignas(4096) ActiveSegment {
  std::atomic<wire::Epoch> epoch{kNotStarted};
};
inline ActiveSegment active_segment;

inline bool is_idle() { return active_segment.epoch.load(std::memory_order_relaxed) == kIdle; }

// True while a cycle is open for this thread. The first one in a process starts the session.
class Recorder {
 public:
  // An event is counted as dropped if it comes while this thread is already writing one; a detail is not.
  enum class Purpose : std::uint8_t { Event, Detail };

  explicit Recorder(Purpose purpose = Purpose::Event) {
    const wire::Epoch epoch = active_segment.epoch.load(std::memory_order_acquire);
    if (epoch == kIdle) return;
    ThreadState* thread = this_thread_state;
    if (thread != nullptr && thread->stream.epoch() == epoch && !thread->stream.busy) [[likely]] {
      thread->stream.busy = true;
      thread_ = thread;
    } else {
      thread_ = enter_segment(purpose);
    }
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  ~Recorder() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (thread_ != nullptr) thread_->stream.busy = false;
  }

  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  explicit operator bool() const { return thread_ != nullptr; }
  // For definitions (`text`, `arguments`, `find`, `define`), `now`, and `write` of other records.
  Stream* operator->() const { return &thread_->stream; }
  [[nodiscard]] ThreadState& thread() const { return *thread_; }

  // Opens a span now. Pass `shared_token()` for one that another thread may end.
  wire::Token begin(wire::Span span, wire::Id name, wire::Id arguments = 0, wire::Stack stack = {},
                    wire::Token token = 0) {
    Stream& stream = thread_->stream;
    if (token == 0) token = thread_->new_token();
    // The clock is read last, so that the span does not include the cost of recording it.
    if (char* place = stream.reserve(sizeof(wire::Begin))) [[likely]] {
      stream.put(place, wire::Begin{{}, token, stream.now(), name, arguments, stack}, span);
    } else {
      stream.give_up(true);
    }
    return token;
  }

  void amend(wire::Token token, wire::Bytes arguments) {
    Stream& stream = thread_->stream;
    stream.write(wire::Amend{.token = token, .arguments = stream.arguments(arguments)});
  }

  void end(wire::Token token) { thread_->stream.write(wire::End{{}, token, thread_->stream.now()}); }

 private:
  [[gnu::cold, gnu::noinline]] static ThreadState* enter_segment(Purpose purpose);

  ThreadState* thread_ = nullptr;
};

// Harmless for a span that began in an earlier cycle or was dropped.
inline void end_span(wire::Token token) {
  if (Recorder recorder(Recorder::Purpose::Detail); recorder) recorder.end(token);
}

wire::Token shared_token();

// Counts events that a hook could not record in the open cycle.
[[gnu::noinline]] void count_dropped(std::uint64_t events = 1);

// Call before making a Recorder on a thread that runs backward passes for other threads. Its records are
// then read after theirs, and `--threads starter` keeps them.
void become_autograd_worker();

}  // namespace kerntap::interpose
