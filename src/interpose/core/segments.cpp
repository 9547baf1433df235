#include "interpose/core/segments.hpp"

#include <mutex>
#include <new>
#include <optional>

#include "interpose/core/session.hpp"
#include "interpose/host/manners.hpp"
#include "interpose/sources/cuda/cupti/activity.hpp"
#include "interpose/writer/labels.hpp"
#include "interpose/writer/recorder.hpp"
#include "wire/doorbell.hpp"

namespace kerntap::interpose::segments {
namespace {

using wire::kMillisecond;
using wire::kSecond;

// Bounds the GPU records that a kill can lose.
constexpr std::int64_t kFlushPeriodNs = 100 * kMillisecond;
constexpr std::int64_t kDrainPeriodNs = 5 * kMillisecond;
constexpr std::int64_t kDrainDeadlineNs = 30 * kSecond;
// A forced flush spoils the records of kernels in flight, so it is put off while another cycle is open.
constexpr std::int64_t kBusyDrainDeadlineNs = 10 * kDrainDeadlineNs;
constexpr std::int64_t kDumpDeadlineNs = kSecond;

struct Draining {
  std::int64_t closed_ns = 0;
  std::optional<std::uint64_t> last_buffer;  // the newest buffer that may hold its records
};

// Segments from `oldest` up to `newest` are unsealed, and are sealed in that order.
struct State {
  std::mutex mutex;
  std::atomic<wire::Epoch> oldest{wire::kFirstEpoch};
  std::atomic<wire::Epoch> newest{wire::kFirstEpoch - 1};
  std::atomic<bool> is_open{false};
  bool slots_ran_out = false;
  std::int64_t flushed_ns = 0;
  std::int64_t dump_deadline_ns = kNever;
  std::array<Draining, wire::kSegmentSlots> draining{};
};
constinit State state;

wire::SegmentInfo& info(wire::Epoch epoch) { return session::area().segment(epoch); }
wire::Ticks now() { return wire::read_ticks(session::pool().use_counter); }
wire::Epoch newest_closed() { return state.newest - (state.is_open ? 1 : 0); }
bool any_draining() { return state.oldest <= newest_closed(); }

void seal_oldest() { info(state.oldest++).state.store(wire::SegmentState::Sealed); }

void seal_closed() {
  while (any_draining()) seal_oldest();
  state.dump_deadline_ns = kNever;
}

void end_segment(wire::Epoch epoch, wire::EndReason reason, wire::Ticks ticks) {
  info(epoch).end = reason;
  info(epoch).end_ticks = ticks;
  info(epoch).state.store(wire::SegmentState::Draining);
  const std::int64_t closed_ns = wire::clock_ns();
  state.draining[epoch % wire::kSegmentSlots] = {closed_ns, std::nullopt};
  // A flight recorder's late GPU records go to its next segment, so this one need wait for none.
  if (reason == wire::EndReason::Rotated) state.draining[epoch % wire::kSegmentSlots].last_buffer = 0;
  if (reason == wire::EndReason::Dump || reason == wire::EndReason::Stall ||
      reason == wire::EndReason::SlowStep) {
    state.dump_deadline_ns = std::min(state.dump_deadline_ns, closed_ns + kDumpDeadlineNs);
  }
  if (cupti::is_collecting()) {
    wire::ring_doorbell(session::area());
  } else {
    seal_closed();
  }
}

// The newest closed segment to which no call can still add GPU work. Threads may have been inside one at the
// stop.
wire::Epoch newest_complete() {
  const std::lock_guard lock(state.mutex);
  wire::Epoch complete = newest_closed();
  for (const ThreadState* thread = first_thread_state(); thread != nullptr; thread = thread->next) {
    const wire::Epoch epoch = thread->submitting_in.load();
    if (epoch >= state.oldest) complete = std::min(complete, epoch - 1);
  }
  return complete;
}

// Flushes, and seals what is all in. Returns the newest segment that has waited too long, or 0.
wire::Epoch flush_and_seal(std::int64_t flush_began_ns) {
  const wire::Epoch complete = newest_complete();
  const bool has_flushed = cupti::flush(cupti::Flush::Finished);
  const std::lock_guard lock(state.mutex);
  for (wire::Epoch epoch = state.oldest; has_flushed && epoch <= complete; ++epoch) {
    Draining& segment = state.draining[epoch % wire::kSegmentSlots];
    if (!segment.last_buffer) segment.last_buffer = cupti::newest_buffer();
  }
  while (any_draining()) {
    const Draining& segment = state.draining[state.oldest % wire::kSegmentSlots];
    if (!segment.last_buffer || !cupti::buffers_are_back(*segment.last_buffer)) {
      const std::int64_t patience = state.is_open ? kBusyDrainDeadlineNs : kDrainDeadlineNs;
      return flush_began_ns > std::min(segment.closed_ns + patience, state.dump_deadline_ns) ? newest_closed()
                                                                                             : 0;
    }
    seal_oldest();
  }
  state.dump_deadline_ns = kNever;
  return 0;
}

}  // namespace

bool open(std::uint32_t cycle, bool requested, wire::EndReason reason) {
  const wire::Epoch epoch = state.newest + 1;
  wire::SegmentInfo& segment = info(epoch);
  state.slots_ran_out = !wait_for(state.slots_ran_out ? 0 : kSecond,
                                  [&] { return segment.state.load() == wire::SegmentState::Free; });
  if (state.slots_ran_out) {
    if (!state.is_open) session::area().cycles_missed.fetch_add(1);
    return false;
  }
  {
    const std::lock_guard lock(state.mutex);
    segment.epoch = epoch;
    segment.cycle = cycle;
    segment.end = wire::EndReason::Unknown;
    segment.requested = requested ? 1 : 0;
    segment.begin_ticks = now();
    segment.end_ticks = 0;
    segment.dropped.store(0);
    segment.losses.store(cupti::standing_losses());
    segment.state.store(wire::SegmentState::Recording);
    state.newest = epoch;
    gate.epoch.store(epoch, std::memory_order_release);
    if (state.is_open.exchange(true)) end_segment(epoch - 1, reason, now());
  }
  labels::repeat();
  return true;
}

wire::Epoch close(wire::EndReason reason) {
  const std::lock_guard lock(state.mutex);
  gate.epoch.store(kIdle, std::memory_order_release);
  state.is_open = false;
  end_segment(state.newest, reason, now());
  return state.newest;
}

std::int64_t drain() {
  if (!cupti::is_collecting()) return kNever;
  const auto next_flush = [] {
    return state.flushed_ns + (any_draining() ? kDrainPeriodNs : kFlushPeriodNs);
  };
  const std::int64_t began_ns = wire::clock_ns();
  if (began_ns < next_flush()) return next_flush();
  state.flushed_ns = began_ns;

  if (const wire::Epoch overdue = flush_and_seal(began_ns); overdue != 0) {
    cupti::flush(cupti::Flush::Forced);
    const std::lock_guard lock(state.mutex);
    while (state.oldest <= overdue) seal_oldest();
    state.dump_deadline_ns = kNever;
  }
  cupti::rest_if_unneeded();
  return next_flush();
}

void flush_at_stop() {
  if (cupti::is_collecting()) flush_and_seal(wire::clock_ns());
}

void seal_all() {
  const std::lock_guard lock(state.mutex);
  seal_closed();
}

wire::Epoch newest_unsealed() {
  const wire::Epoch newest = state.newest;
  return takes_gpu_records(newest) ? newest : 0;
}

wire::Epoch oldest_unsealed() {
  const wire::Epoch oldest = state.oldest;
  return takes_gpu_records(oldest) ? oldest : 0;
}

bool takes_gpu_records(wire::Epoch epoch) { return epoch >= state.oldest && epoch <= state.newest; }

wire::Epoch open_at(wire::Ticks ticks) {
  for (wire::Epoch epoch = state.newest; takes_gpu_records(epoch); --epoch) {
    const wire::SegmentInfo& segment = info(epoch);
    if (ticks < segment.begin_ticks) continue;
    return segment.state.load() == wire::SegmentState::Recording || ticks <= segment.end_ticks ? epoch : 0;
  }
  return 0;
}

void mark_unsealed(wire::Loss loss) {
  for (wire::Epoch epoch = state.newest; takes_gpu_records(epoch); --epoch) info(epoch).losses.fetch_or(loss);
}

void after_fork() { new (&state) State; }

}  // namespace kerntap::interpose::segments
