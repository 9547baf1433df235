#include "interpose/writer/chunk_writer.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "interpose/host/manners.hpp"
#include "interpose/writer/notes.hpp"

namespace kerntap::interpose {
namespace {

// How long the program is held up for a collector that makes no room, once.
constexpr std::int64_t kPatienceNs = wire::kSecond;

// One call costs less than a fault for each page. Before Linux 5.14 it fails, and the faults remain.
void populate(char* chunk) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which glibc names only from 2.35
  const SystemCallGuard system_calls;
  madvise(chunk, wire::kChunkSize, kPopulateWrite);
}

std::size_t size_with(std::size_t chunks) { return offsetof(wire::Area, chunks) + chunks * wire::kChunkSize; }

bool make_accessible(ChunkPool& pool, std::size_t index) {
  constexpr std::size_t kStep = 32;
  std::size_t mapped = pool.mapped_chunks.load();
  if (index < mapped) return true;
  const SystemCallGuard system_calls;
  const std::size_t wanted = (index / kStep + 1) * kStep;
  if (mprotect(pool.area, size_with(wanted), PROT_READ | PROT_WRITE) != 0) return false;
  while (mapped < wanted && !pool.mapped_chunks.compare_exchange_weak(mapped, wanted)) {
  }
  return true;
}

}  // namespace

// Replaced rather than unmapped, in case the fork came from a signal handler in the middle of a record.
void disown_area(const ChunkPool& pool) {
  if (pool.area == nullptr) return;
  constexpr int kFlags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (mmap(pool.area, sizeof(wire::Area), PROT_NONE, kFlags, -1, 0) != MAP_FAILED)
    mprotect(pool.area, size_with(pool.mapped_chunks), PROT_READ | PROT_WRITE);
}

void ChunkWriter::open(ChunkPool& pool, std::uint32_t tid) {
  *this = ChunkWriter{};
  pool_ = &pool;
  tid_ = tid;
  use_counter_ = pool.use_counter;
  writer_ = pool.next_writer.fetch_add(1);
  pool.live_writers.fetch_add(1);
}

void ChunkWriter::move_to(wire::Epoch epoch, wire::Role role) {
  release_chunk(wire::ChunkState::Full);
  epoch_ = epoch;
  role_ = role;
}

void ChunkWriter::close() {
  release_chunk(wire::ChunkState::Last);
  epoch_ = 0;
  pool_->live_writers.fetch_sub(1);
}

void ChunkWriter::give_up(bool was_event) {
  starved_ = false;
  if (was_event) pool_->area->segment(epoch_).dropped.fetch_add(1, std::memory_order_relaxed);
}

void ChunkWriter::release_chunk(wire::ChunkState state) {
  if (info_ != nullptr) info_->state.store(state, std::memory_order_release);
  info_ = nullptr;
  length_ = wire::kChunkSize;
}

bool ChunkWriter::take_chunk() {
  if (starved_) return false;
  has_filled_chunk_ = info_ != nullptr;
  release_chunk(wire::ChunkState::Full);
  const std::uint64_t freed = pool_->area->chunks_freed.load(std::memory_order_acquire);
  starved_ = pool_->given_up_at.load(std::memory_order_relaxed) == freed + 1 ||
             !(claim_free_chunk() || wait_for_chunk());
  return !starved_;
}

bool ChunkWriter::claim_free_chunk() {
  wire::Area& area = *pool_->area;
  const auto usable =
      static_cast<std::uint32_t>(std::min(wire::kSpareChunks + pool_->live_writers.load(), wire::kMaxChunks));
  // Starting over whenever the collector has freed chunks keeps to the lowest ones, whose pages are warm.
  const std::uint64_t freed = area.chunks_freed.load(std::memory_order_acquire);
  const bool start_over = pool_->freed_at_last_search.exchange(freed, std::memory_order_relaxed) != freed;
  const std::uint32_t first = start_over ? 0 : pool_->search_start.load(std::memory_order_relaxed);
  for (std::uint32_t step = 0; step < usable; ++step) {
    const std::uint32_t index = (first + step) % usable;
    wire::ChunkInfo& info = area.chunk_infos[index];
    wire::ChunkState state = info.state.load(std::memory_order_relaxed);
    if (state != wire::ChunkState::Free || !make_accessible(*pool_, index) ||
        !info.state.compare_exchange_strong(state, wire::ChunkState::Claimed))
      continue;

    pool_->search_start.store(index + 1, std::memory_order_relaxed);
    std::uint32_t used = area.chunks_used.load();
    while (used <= index && !area.chunks_used.compare_exchange_weak(used, index + 1)) {
    }
    // A writer that has filled a chunk will likely fill this one too.
    if (used <= index && has_filled_chunk_) populate(area.chunks[index].data());
    info.length.store(0, std::memory_order_relaxed);
    info.sequence = area.next_sequence.fetch_add(1);
    info.epoch = epoch_;
    info.writer = writer_;
    info.tid = tid_;
    info.role = role_;
    info.state.store(wire::ChunkState::Open, std::memory_order_release);
    info_ = &info;
    chunk_ = area.chunks[index].data();
    length_ = 0;
    return true;
  }
  return false;
}

bool ChunkWriter::wait_for_chunk() {
  const wire::Area& area = *pool_->area;
  const wire::Ticks begin = now();
  std::uint64_t freed = 0;
  std::uint64_t freed_before = 0;
  // Other writers may take what is freed first, so only a wait in which nothing was freed is given up.
  do {
    freed_before = area.chunks_freed.load();
    if (wait_for(kPatienceNs, [this] { return claim_free_chunk(); })) {
      put(chunk_, wire::Wait{.begin = begin, .end = now()}, 0);
      return true;
    }
    freed = area.chunks_freed.load();
  } while (freed != freed_before && pool_->live_writers.load() + wire::kSpareChunks <= wire::kMaxChunks);
  if (pool_->live_writers.load() + wire::kSpareChunks > wire::kMaxChunks)
    notes::add("over 7,680 threads record at once; the events that find no room are dropped");
  pool_->given_up_at.store(freed + 1, std::memory_order_relaxed);
  return false;
}

}  // namespace kerntap::interpose
