// What a trace says of itself: whose it is, whether it is complete, and if not, why.
#pragma once

#include <set>

#include "replay/context.hpp"
#include "replay/replay.hpp"

namespace kerntap::replay {

// All that is known before the events are read.
trace::TraceInfo describe_process(const RecordedCycle& cycle, bool is_all_cycles);

class Completeness {
 public:
  void add(const RecordedCycle& cycle, bool records_were_whole);
  // Completes `info`, and returns the lines for the closing message.
  std::vector<std::string> conclude(const RecordedCycle& last, const TraceContext& trace,
                                    trace::TraceInfo& info);

 private:
  std::set<std::string> shortfalls_;
  std::uint64_t dropped_ = 0;
  std::uint64_t cycles_lost_ = 0;
  std::uint32_t losses_ = 0;
};

}  // namespace kerntap::replay
