// Writes allocations and releases, and the blocks that were live when the cycle or its window began.
#pragma once

#include <optional>

#include "replay/context.hpp"

namespace kerntap::replay {

// Each segment lists its live blocks. A window begins inside a segment, so its blocks are the last list
// before it, brought up to date by the changes in between. Threads are read one after another, so for each
// address the latest record is the one that counts.
class MemoryEvents {
 public:
  MemoryEvents(TraceContext& trace, CycleContext& cycle) : trace_(trace), cycle_(cycle) {}

  void add_change(const wire::Memory& record, const Definitions& defined, std::uint32_t tid,
                  std::int64_t time_ns);
  void add_live_block(const wire::Memory& record, const Definitions& defined);
  void finish();

 private:
  struct Resolved {
    wire::Memory record;
    Site site;
    DefinitionPtr operator_name;
    DefinitionPtr module_description;
  };
  using PoolKey = std::tuple<wire::Allocator, std::uint8_t, std::int32_t>;

  static PoolKey pool_of(const wire::Memory& record);
  Resolved resolve(const wire::Memory& record, const Definitions& defined);
  void keep_if_latest(const wire::Memory& record, const Definitions& defined);
  void write(const Resolved& block, std::int64_t tid, std::int64_t time_ns, bool began_earlier);

  TraceContext& trace_;
  CycleContext& cycle_;
  std::optional<wire::Ticks> listed_at_;
  std::map<std::pair<PoolKey, std::uint64_t>, Resolved> earlier_;  // by address
  std::map<PoolKey, wire::Memory> latest_in_pool_;
};

}  // namespace kerntap::replay
