// A chunk writer that remembers what it has defined, so each name or stack is written once per segment.
#pragma once

#include <array>
#include <string_view>

#include "interpose/writer/chunk_writer.hpp"
#include "interpose/writer/hash.hpp"

namespace kerntap::interpose {

// Lives in zero-filled memory, whose pages are touched only as the cache fills.
class Stream : public ChunkWriter {
 public:
  // Moves to `epoch` and forgets every definition: a segment must be readable without the ones before it.
  void bind(wire::Epoch epoch, wire::Role role) {
    move_to(epoch, role);
    oldest_valid_ = newest_ + 1;
  }

  // Ids that were found or defined under one stamp are valid for as long as it is the stream's.
  struct Stamp {
    const Stream* stream = nullptr;
    std::uint64_t oldest_valid = 0;

    bool operator==(const Stamp&) const = default;
  };
  [[nodiscard]] Stamp stamp() const { return {this, oldest_valid_}; }

  // The id of what was defined under `hash`, or 0. It stays valid while one event is being written.
  [[nodiscard]] wire::Id find(wire::Definition what, std::uint64_t hash) const {
    const std::uint64_t key = key_of(what, hash);
    for (const Slot& slot : cache_[key % kBuckets]) {
      if (slot.key == key && slot.serial >= oldest_valid_) return id_of(slot.serial);
    }
    return 0;
  }

  // Writes a definition that `find` will know by `hash`, which must cover all that `bytes` depends on.
  // Returns 0 if there was no room; the event that needed it is then dropped and counted.
  [[gnu::noinline]] wire::Id define(wire::Definition what, std::uint64_t hash, wire::Bytes bytes);

  wire::Id intern(wire::Definition what, wire::Bytes bytes) {
    const std::uint64_t hash = hash_bytes(bytes.data(), bytes.size());
    const wire::Id id = find(what, hash);
    return id != 0 ? id : define(what, hash, bytes);
  }

  wire::Id text(std::string_view text) { return intern(wire::Definition::Text, text); }
  wire::Id arguments(wire::Bytes bytes) {
    return bytes.empty() ? 0 : intern(wire::Definition::Arguments, bytes);
  }

  // Inside a Recorder, which a signal handler must not enter again. It is here so that an event needs one
  // cache line of its thread's state.
  bool busy = false;

 private:
  struct Slot {
    std::uint64_t key;
    std::uint64_t serial;
  };
  static constexpr std::size_t kBuckets = 2048;
  // An id is reused after kIdCount definitions. The margin exceeds what one event can define.
  static constexpr std::uint64_t kLifetime = wire::kIdCount - 2048;

  static std::uint64_t key_of(wire::Definition what, std::uint64_t hash) {
    return hash + static_cast<std::uint64_t>(what);
  }
  static wire::Id id_of(std::uint64_t serial) { return static_cast<wire::Id>(serial % wire::kIdCount); }

  std::uint64_t newest_ = 0;
  std::uint64_t oldest_valid_ = 1;
  alignas(64) std::array<std::array<Slot, 4>, kBuckets> cache_;
};

}  // namespace kerntap::interpose
