// Activity buffers: one per thread, requested under CUPTI's lock, and returned by a worker when they are full
// and all their records are finished, the newest buffer first.
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "cupti/cupti.hpp"
#include "switches.hpp"

namespace simgpu::buffers {

Attributes attributes;

namespace {

// Kernel, copy and memset records all keep their start and end here.
constexpr std::size_t kTimesOffset = offsetof(CUpti_ActivityKernel9, start);
constexpr std::size_t kTimesSize = 2 * sizeof(std::uint64_t);

struct Entry {
  std::size_t offset;
  std::size_t size;
  std::uint64_t finished;
};

struct Buffer {
  std::uint8_t* data = nullptr;
  std::size_t size = 0;
  std::size_t max_records = 0;
  std::size_t used = 0;
  std::uint64_t finished = 0;
  std::vector<Entry> entries;

  [[nodiscard]] bool fits(std::size_t bytes) const {
    return used + bytes <= size && (max_records == 0 || entries.size() < max_records);
  }
};

struct State {
  std::mutex mutex;
  std::mutex delivery;  // a flush returns only after the worker's deliveries
  std::condition_variable filled;
  std::atomic<CUpti_BuffersCallbackRequestFunc> request{nullptr};
  std::atomic<CUpti_BuffersCallbackCompleteFunc> complete{nullptr};
  std::unordered_map<std::uint32_t, Buffer> open;  // by thread
  std::vector<Buffer> full;
  Buffer kept;  // by SIMGPU_KEEP_BUFFER
  bool flushed = false;
  std::atomic<std::int64_t> operations{0};
  std::atomic<std::size_t> dropped{0};
};

State& state = *new State;

bool is_per_thread() { return attributes.per_thread.value_or(cupti_version() >= 130000); }

// What ends after this time has not completed. A driver that is tearing down completes nothing more.
std::uint64_t completed_until(std::uint64_t time) {
  return switches().teardown && exit_time() != 0 ? exit_time() : time;
}

std::uint32_t owner_of_this_thread() {
  static std::atomic<std::uint32_t> threads{0};
  thread_local const std::uint32_t serial = ++threads;
  return is_per_thread() ? serial : 0;
}

Buffer request_buffer() {
  Buffer buffer;
  {
    const InsideScope scope(Inside::BufferRequest);
    state.request.load()(&buffer.data, &buffer.size, &buffer.max_records);
  }
  if (buffer.data == nullptr || buffer.size == 0) {
    if (cupti_version() < 27) forbid("declining a buffer request", "crashes CUPTI before 12.9");
    return {};
  }
  if (reinterpret_cast<std::uintptr_t>(buffer.data) % 8 != 0) forbid("a buffer", "is not aligned to 8 bytes");
  if (!attributes.zeroed) std::memset(buffer.data, 0, buffer.size);
  if (buffer.data[0] != 0 || std::memcmp(buffer.data, buffer.data + 1, buffer.size - 1) != 0) {
    forbid("a buffer", "is not zeroed, as ZEROED_OUT_ACTIVITY_BUFFER promised");
  }
  return buffer;
}

void reverse_records(const Buffer& buffer) {
  const std::vector<std::uint8_t> original(buffer.data, buffer.data + buffer.used);
  for (const Entry& entry : buffer.entries) {
    std::memcpy(buffer.data + buffer.used - entry.offset - entry.size, &original[entry.offset], entry.size);
  }
}

void deliver(const Buffer& buffer, std::uint64_t time) {
  for (const Entry& entry : buffer.entries) {
    if (entry.finished != 0) --state.operations;
    if (entry.finished > time) std::memset(buffer.data + entry.offset + kTimesOffset, 0, kTimesSize);
  }
  if (switches().newest_record_first) reverse_records(buffer);
  const InsideScope scope(Inside::BufferCompletion);
  state.complete.load()(nullptr, 0, buffer.data, buffer.size, buffer.used);
}

enum class Which : std::uint8_t { FullAndFinished, Finished, All };

void deliver(Which which) {
  const std::lock_guard delivering(state.delivery);
  std::vector<Buffer> ready;
  std::unique_lock lock(state.mutex);
  const std::uint64_t time = completed_until(now());
  const auto take = [&](Buffer& buffer) {
    const bool held = buffer.finished != 0 && buffer.finished + switches().delivery_lag_ns > time;
    if (held && which != Which::All) return false;
    if (buffer.data != nullptr) ready.push_back(std::move(buffer));
    return true;
  };
  std::erase_if(state.full, take);
  if (which != Which::FullAndFinished) {
    for (auto entry = state.open.begin(); entry != state.open.end();) {
      entry = take(entry->second) ? state.open.erase(entry) : std::next(entry);
    }
  }
  if (which == Which::All && take(state.kept)) state.kept = {};
  state.flushed |= which != Which::FullAndFinished;
  lock.unlock();
  std::for_each(ready.rbegin(), ready.rend(), [time](const Buffer& buffer) { deliver(buffer, time); });
}

[[noreturn]] void work() {
  pthread_setname_np(pthread_self(), "simgpu-cupti");
  while (true) {
    {
      std::unique_lock lock(state.mutex);
      state.filled.wait(lock, [] { return !state.full.empty(); });
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    deliver(Which::FullAndFinished);
  }
}

void start_worker() {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  std::thread(work).detach();
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

// Returns whether it had to ask for a buffer.
bool write(const void* record, std::size_t size, std::uint64_t finished) {
  const std::lock_guard lock(state.mutex);
  Buffer& buffer = state.open[owner_of_this_thread()];
  const bool needs_buffer = !buffer.fits(size);
  if (needs_buffer) {
    if (buffer.data != nullptr) {
      state.full.push_back(std::move(buffer));
      state.filled.notify_one();
    }
    if (switches().keep_buffer && state.kept.data == nullptr) state.kept = request_buffer();
    buffer = request_buffer();
  }
  if (!buffer.fits(size)) {
    drop_one();
    return false;
  }
  std::memcpy(buffer.data + buffer.used, record, size);
  buffer.entries.push_back({buffer.used, size, finished});
  buffer.used += size;
  if (finished != 0) ++state.operations;
  buffer.finished = std::max(buffer.finished, finished);
  client.record_count.fetch_add(1, std::memory_order_relaxed);
  return needs_buffer;
}

// Library destructors run after every handler that the program or a tool gave to atexit.
[[gnu::destructor]] void deliver_at_exit() {
  if (!switches().deliver_at_exit || !have_callbacks() || forked_after_initialization()) return;
  CUpti_ActivityOverhead3 record{};
  record.kind = CUPTI_ACTIVITY_KIND_OVERHEAD;
  record.overheadKind = CUPTI_ACTIVITY_OVERHEAD_CUPTI_RESOURCE;
  record.start = record.end = now();
  write(&record, record_size(record.kind), 0);
  deliver(Which::All);
}

}  // namespace

void register_callbacks(CUpti_BuffersCallbackRequestFunc request,
                        CUpti_BuffersCallbackCompleteFunc complete) {
  state.complete = complete;
  if (state.request.exchange(request) == nullptr) start_worker();
}

bool have_callbacks() { return state.request != nullptr; }

// The header wants it set before the callbacks are registered, but Kineto clears it after its last flush.
void set_per_thread(bool per_thread) {
  const std::lock_guard lock(state.mutex);
  const bool between_traces = state.flushed && state.open.empty() && state.full.empty();
  if (per_thread != is_per_thread() && have_callbacks() && !between_traces)
    forbid("PER_THREAD_ACTIVITY_BUFFER", "after the buffer callbacks were registered");
  attributes.per_thread = per_thread;
}

void never_finish(CUpti_ActivityKind kind) {
  const std::lock_guard lock(state.mutex);
  const auto abandon = [kind, time = now()](Buffer& buffer) {
    for (Entry& entry : buffer.entries) {
      const auto* record = reinterpret_cast<const CUpti_Activity*>(buffer.data + entry.offset);
      if (record->kind == kind && entry.finished > time) entry.finished = buffer.finished = kNever;
    }
  };
  std::ranges::for_each(state.full, abandon);
  for (auto& [thread, buffer] : state.open) abandon(buffer);
}

std::int64_t unflushed_operations() { return state.operations; }

void append(const void* record, std::size_t size, std::uint64_t finished) {
  thread_local bool reporting_request = false;
  if (!have_callbacks()) return drop_one();
  if (!write(record, size, finished) || reporting_request) return;
  reporting_request = true;
  recorder().overhead(CUPTI_ACTIVITY_OVERHEAD_ACTIVITY_BUFFER_REQUEST, now());
  reporting_request = false;
}

void flush(bool forced) { deliver(forced ? Which::All : Which::Finished); }
void drop_one() { ++state.dropped; }
std::size_t take_dropped() { return state.dropped.exchange(0); }

}  // namespace simgpu::buffers
