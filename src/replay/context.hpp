// What the stages of a replay share.
#pragma once

#include <map>

#include "replay/launches.hpp"
#include "replay/tick_converter.hpp"
#include "trace/rows.hpp"

namespace kerntap::replay {

// What was going on when a cycle ended badly, for the closing message. Lists are cut; counts are not.
struct Irregularities {
  std::vector<std::string> threads;  // "thread 7 was inside a > b"
  std::vector<std::string> streams;  // the oldest launch on each that never finished
  std::uint64_t unfinished_launches = 0;
  std::uint64_t bad_gpu_times = 0;
  std::int64_t largest_skew_ns = 0;
};

// Lasts for one trace, which may hold many cycles.
struct TraceContext {
  trace::Sink& sink;  // the filters in front of the caller's sink
  trace::RowFilter& rows;
  trace::Devices& devices;
  std::int64_t pid;
  std::filesystem::path scratch;
  StackTable stacks;
  std::uint64_t last_external_id = 0;
  std::uint64_t last_flow_id = std::uint64_t{1} << 32;  // above every correlation id
  std::string cupti{};                                  // its version and path, as JSON
  Irregularities irregularities{};
};

struct CycleContext {
  TickConverter clock;
  Launches launches;
  std::int64_t window_start_ns = 0;  // a flight recorder leaves out what ended earlier
  std::int64_t end_ns = 0;
  std::map<std::uint64_t, std::string> stream_names{};  // by handle
};

}  // namespace kerntap::replay
