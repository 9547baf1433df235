// Tells which of a process's threads have written since the last time, and when. Any byte of the area may be
// wrong.
#pragma once

#include <optional>
#include <vector>

#include "wire/area.hpp"
#include "wire/records.hpp"

namespace kerntap::collect {

class ChunkWatch {
 public:
  // What one thread has added to one chunk.
  struct Growth {
    std::uint32_t tid = 0;
    wire::Epoch epoch = 0;
    std::uint64_t sequence = 0;
    std::uint32_t index = 0;
    std::uint32_t from = 0;
    std::uint32_t to = 0;
  };
  struct Moment {
    wire::Ticks ticks = 0;
    std::optional<wire::Span> begun{};  // if a span began then
  };

  explicit ChunkWatch(const wire::Area& area) : area_(area) {}

  // Oldest first. Valid until the next call.
  const std::vector<Growth>& scan();
  // The next scan gives all that the chunks hold.
  void forget() { seen_.clear(); }
  // Whether its thread may have written more since the last scan.
  [[nodiscard]] bool has_moved_on(const Growth& growth) const;

  // Nothing if no record there has a time, or the chunk is now another's.
  [[nodiscard]] std::optional<Moment> last_moment(const Growth& growth) const;
  [[nodiscard]] std::optional<Moment> first_moment(const Growth& growth) const;

 private:
  struct Seen {
    std::uint64_t sequence = ~std::uint64_t{0};
    std::uint32_t length = 0;
  };

  [[nodiscard]] std::optional<Moment> find_moment(const Growth& growth, bool is_last) const;

  const wire::Area& area_;
  std::uint64_t next_sequence_ = 0;
  std::vector<Seen> seen_;
  std::vector<Growth> growths_;
};

}  // namespace kerntap::collect
