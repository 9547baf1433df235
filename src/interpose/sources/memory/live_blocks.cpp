#include "interpose/sources/memory/live_blocks.hpp"

#include <algorithm>
#include <mutex>

#include "interpose/core/cycles.hpp"
#include "interpose/core/session.hpp"
#include "interpose/sources/memory/block_table.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::memory {
namespace {

using wire::Allocator;

// Times are read under the lock, so they give the order in which the table changed.
struct State {
  std::mutex mutex;
  BlockTable blocks;
  Origins origins;
  std::array<std::array<Totals, 256>, 3> totals{};  // by allocator and device
  Stream* stream = nullptr;                         // for the lists of live blocks
  wire::Epoch listed_in = 0;

  Totals& totals_of(Pool pool) {
    return totals[static_cast<std::size_t>(pool.allocator)][static_cast<std::uint8_t>(pool.device)];
  }
};
constinit Undestroyed<State> state;
constinit std::atomic<bool> followed{false};

wire::Memory describe(const Block& block, Stream& stream, wire::Ticks time) {
  const Totals& totals = state->totals_of(block.pool);
  wire::Memory record{.device = block.pool.device,
                      .time = time,
                      .address = block.address,
                      .bytes = static_cast<std::int64_t>(block.size),
                      .total_allocated = totals.allocated,
                      .total_reserved = totals.reserved,
                      .allocator = block.pool.allocator};
  if (Origin* origin = block.origin) {
    origin->define_in(stream);
    record.stack = origin->stack;
    record.operator_name = origin->operator_id;
    record.module = origin->module_id;
  }
  return record;
}

[[gnu::cold, gnu::noinline]] void list_live_blocks(wire::Epoch epoch) {
  const SystemCallGuard system_calls;
  state->listed_in = epoch;
  if (state->stream == nullptr) {
    void* pages = map_pages(sizeof(Stream));
    if (pages == nullptr) return;
    state->stream = new (pages) Stream;
    state->stream->open(session::pool(), 0);
  }
  Stream& stream = *state->stream;
  stream.bind(epoch, wire::Role::Host);
  const wire::Ticks time = stream.now();
  stream.write(wire::LiveBlock{{.time = time}});
  for (const Block& block : state->blocks.slots()) {
    if (block.address == 0) continue;
    const wire::LiveBlock record{describe(block, stream, time)};
    char* place = stream.reserve(sizeof record);
    place != nullptr ? stream.put(place, record, block.pool.device_type) : stream.give_up(true);
  }
}

enum class Change : std::uint8_t { Allocation, Release, Failure };

// Under the lock, before the table changes. The thread that opens a segment may not have listed its blocks
// yet.
void record(Change change, const Block& block, Totals totals_after) {
  const Recorder recorder;
  const bool is_wanted = recorder && recorder.thread().content.memory;
  if (is_wanted && recorder->epoch() > state->listed_in) list_live_blocks(recorder->epoch());
  state->totals_of(block.pool) = totals_after;
  if (!is_wanted) return;
  wire::Memory record = describe(block, recorder.thread().stream, recorder->now());
  if (change == Change::Release) record.bytes = -record.bytes;
  record.has_failed = change == Change::Failure ? 1 : 0;
  recorder->write(record, block.pool.device_type);
}

Totals cuda_totals_after(Pool pool, std::uint64_t added, std::uint64_t released) {
  return {.allocated = state->totals_of(pool).allocated + added - released};
}

void erase(Block& block) {
  Origins::release(block.origin);
  state->blocks.erase(block);
}

void release_cuda_block(Block& block) {
  record(Change::Release, block, cuda_totals_after(block.pool, 0, block.size));
  erase(block);
}

// `remove` must erase the block, and another may then move into its slot.
template <class Matches, class Remove>
void remove_blocks(Matches matches, Remove remove) {
  for (Block& block : state->blocks.slots()) {
    while (block.address != 0 && matches(block.pool)) remove(block);
  }
}

// A thread's first event may start the session, which takes the lock too. So that comes first.
ThreadState* ready_thread() { return session::start() ? thread_state() : nullptr; }

}  // namespace

void MemorySource::update(const Needs& needs) {
  const bool wanted = session::settings().content.memory || (needs.recording && needs.content.memory);
  if (!followed.exchange(wanted) || wanted) return;
  const std::lock_guard lock(state->mutex);
  remove_blocks([](Pool) { return true; }, erase);
  state->totals = {};
}

void MemorySource::segment_opened(wire::Epoch epoch) {
  if (!cycles::content().memory) return;
  const std::lock_guard lock(state->mutex);
  if (epoch > state->listed_in) list_live_blocks(epoch);
}

void MemorySource::after_fork() { state.abandon(); }

bool is_followed() { return followed.load(std::memory_order_relaxed); }

void on_allocation(Pool pool, const void* address, std::uint64_t size, Totals totals) {
  ThreadState* thread = ready_thread();
  if (thread == nullptr || address == nullptr) return;
  // PyTorch also reports mapped files and shared memory, with no totals. They are none of its allocator's.
  if (pool.is_pytorchs() && pool.device_type == 0 && totals.allocated == 0) return;
  const Place place(*thread, pool.allocator);
  const std::lock_guard lock(state->mutex);
  if (!is_followed()) return;
  const Block block{reinterpret_cast<std::uintptr_t>(address), size, state->origins.hold(place), pool};
  // It went with its context or its graph, unseen.
  if (Block* stale = state->blocks.find(block.address, pool.is_pytorchs()))
    pool.is_pytorchs() ? erase(*stale) : release_cuda_block(*stale);
  record(Change::Allocation, block, pool.is_pytorchs() ? totals : cuda_totals_after(pool, size, 0));
  if (!state->blocks.add(block)) Origins::release(block.origin);
}

void on_pytorch_release(Pool pool, const void* address, std::uint64_t size, Totals totals) {
  if (ready_thread() == nullptr) return;
  const std::lock_guard lock(state->mutex);
  Block* known = state->blocks.find(reinterpret_cast<std::uintptr_t>(address), true);
  if (known == nullptr && pool.device_type == 0 && totals.allocated == 0) return;
  record(Change::Release,
         {reinterpret_cast<std::uintptr_t>(address), size, known != nullptr ? known->origin : nullptr, pool},
         totals);
  if (known != nullptr) erase(*known);
}

void on_cuda_release(const void* address) {
  if (ready_thread() == nullptr) return;
  const std::lock_guard lock(state->mutex);
  if (Block* block = state->blocks.find(reinterpret_cast<std::uintptr_t>(address), false))
    release_cuda_block(*block);
}

void on_device_reset(int device) {
  if (ready_thread() == nullptr) return;
  const std::lock_guard lock(state->mutex);
  remove_blocks([device](Pool pool) { return !pool.is_pytorchs() && pool.device == device; },
                release_cuda_block);
}

void on_out_of_memory(Pool pool, std::uint64_t size, Totals totals) {
  ThreadState* thread = ready_thread();
  if (thread == nullptr) return;
  const Place place(*thread, pool.allocator);
  const std::lock_guard lock(state->mutex);
  Origin* origin = state->origins.hold(place);
  record(Change::Failure, {0, std::min<std::uint64_t>(size, INT64_MAX), origin, pool},
         pool.is_pytorchs() ? totals : state->totals_of(pool));
  Origins::release(origin);
  session::area().failed_allocations.fetch_add(1);
}

void forget_cuda_blocks() {
  if (!is_followed()) return;
  const std::lock_guard lock(state->mutex);
  remove_blocks([](Pool pool) { return !pool.is_pytorchs(); }, erase);
}

}  // namespace kerntap::interpose::memory
