// Moves segments through their states, and `active_segment` with them. `cycles` decides when.
#pragma once

#include <cstdint>
#include <limits>

#include "wire/area.hpp"

namespace kerntap::interpose::segments {

constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();

// Opens a segment. One that is open ends for `reason` with no gap between the two. False, and counted, if the
// collector has left no slot free.
bool open(std::uint32_t cycle, bool requested, wire::EndReason reason = {});
// Returns the segment that was open.
wire::Epoch close(wire::EndReason reason);

// The service thread's share: flushes late records, and seals the segments that have all of theirs. Returns
// when to call it again.
std::int64_t drain();
// One such flush, so that a cycle whose work has finished is whole when a stop returns.
[[gnu::cold, gnu::noinline]] void flush();
// For when no more late records can come.
void seal_all();

// The open segment, or else the newest that still takes late records; 0 if there is none.
wire::Epoch newest_unsealed();
wire::Epoch oldest_unsealed();
bool is_unsealed(wire::Epoch epoch);
// The unsealed segment that was open at `ticks`, or 0.
wire::Epoch open_at(wire::Ticks ticks);
void mark_unsealed(wire::Loss loss);
// The same, and every later segment too.
void mark_from_now_on(wire::Loss loss);

void after_fork();

}  // namespace kerntap::interpose::segments
