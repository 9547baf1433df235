// Appends one writer's records to chunks of the shared area. One thread uses a writer at a time.
#pragma once

#include <new>

#include "wire/area.hpp"
#include "wire/records.hpp"

namespace kerntap::interpose {

// What the writers of one process share.
struct ChunkPool {
  wire::Area* area = nullptr;
  bool use_counter = false;
  std::atomic<std::uint32_t> next_writer{1};
  std::atomic<std::uint32_t> live_writers{0};
  std::atomic<std::uint32_t> search_start{0};
  std::atomic<std::uint64_t> freed_at_last_search{0};
  // One more than the area's `chunks_freed` when a wait last ran out. Until that moves, nobody waits again.
  std::atomic<std::uint64_t> given_up_at{0};
  // Later chunks are inaccessible until they are needed, or mlockall would make them all resident.
  std::atomic<std::size_t> mapped_chunks{wire::kMaxChunks};
};

// In a forked child: puts private memory in place of the parent's area.
void disown_area(const ChunkPool& pool);

class ChunkWriter {
 public:
  void open(ChunkPool& pool, std::uint32_t tid);
  // Later records go to `epoch`.
  void move_to(wire::Epoch epoch, wire::Role role);
  void close();

  [[nodiscard]] wire::Epoch epoch() const { return epoch_; }
  [[nodiscard]] wire::Ticks now() const { return wire::read_ticks(use_counter_); }

  // Room for `size` bytes, or null if the collector is not making any. After a failure all fails until
  // `give_up`, so that no event is written without the definitions that it needs.
  char* reserve(std::size_t size) {
    if (wire::kChunkSize - length_ < size && !take_chunk()) [[unlikely]] {
      return nullptr;
    }
    if (chunk_ == nullptr) __builtin_unreachable();  // spares the caller's test
    return chunk_ + length_;
  }

  void publish(std::size_t size) {
    processor::prefetch_for_writing(chunk_ + length_ + kPrefetchDistance);
    length_ += static_cast<std::uint32_t>(size);
    info_->length.store(length_, std::memory_order_release);
  }

  // Ends the attempt that a failed `reserve` spoiled, and counts it if it was an event.
  [[gnu::cold, gnu::noinline]] void give_up(bool was_event);

  template <class Record, class Variant = std::uint8_t>
  void write(Record record, Variant variant = {}) {
    char* place = reserve(sizeof record);
    if (place == nullptr) return give_up(wire::is_event(wire::kKindOf<Record>));
    put(place, record, variant);
  }

  // Fills and publishes what `reserve` returned. Not with memcpy: the record would be built on the stack and
  // loaded again in wider pieces, and such a load waits for every earlier store, cache misses included.
  template <class Record, class Variant>
  void put(char* place, Record record, Variant variant) {
    record.header = {sizeof record, wire::kKindOf<Record>, static_cast<std::uint8_t>(variant)};
    new (place) Record(record);
    publish(sizeof record);
  }

 private:
  // The collector read these lines last, and taking one back from another die lasts several events.
  static constexpr std::size_t kPrefetchDistance = 512;

  [[gnu::noinline]] bool take_chunk();
  bool claim_free_chunk();
  bool wait_for_chunk();
  void release_chunk(wire::ChunkState state);

  char* chunk_ = nullptr;
  wire::ChunkInfo* info_ = nullptr;
  ChunkPool* pool_ = nullptr;
  std::uint32_t length_ = wire::kChunkSize;
  wire::Epoch epoch_ = 0;
  std::uint32_t writer_ = 0;
  std::uint32_t tid_ = 0;
  bool use_counter_ = false;
  bool starved_ = false;
  bool has_filled_chunk_ = false;
  wire::Role role_{};
};

}  // namespace kerntap::interpose
