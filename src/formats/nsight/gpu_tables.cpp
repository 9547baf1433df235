#include <fmt/core.h>

#include <array>

#include "formats/nsight/event_tables.hpp"

namespace kerntap::formats::nsight {
namespace {

using trace::Category;

// Every table of GPU records is selected with these first.
enum Column : std::uint8_t { Start, End, Process, Device, Context, Stream, Correlation, Own };
#define KERNTAP_GPU_COLUMNS \
  "start", "end", "globalPid?", "deviceId", "contextId?", "streamId", "correlationId?"

constexpr std::uint32_t kNone = 0xFFFFFFFF;  // CUPTI's, for a stream or an event

// The names are Kineto's, and the positions Nsight's numbers.
constexpr std::array kDirections{"<unknown>", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA",
                                 "AtoD",      "DtoA", "DtoD", "HtoH", "PtoP"};
constexpr std::array kMigrations{"HtoD", "DtoH", "DtoD"};  // numbered on from the directions
constexpr std::array kMemories{"Pageable", "Pinned",        "Device",        "Array",
                               "Managed",  "Device Static", "Managed Static"};
constexpr std::array kSyncs{"Unknown Sync", "Event Sync", "Stream Wait Event", "Stream Sync", "Context Sync"};

const char* name_at(std::span<const char* const> names, trace::Integer index, const char* otherwise) {
  return index && *index >= 0 && *index < std::ssize(names) ? names[*index] : otherwise;
}

std::string copy_name(std::int64_t kind, trace::Integer from, trace::Integer to) {
  if (kind >= std::ssize(kDirections)) {
    return fmt::format("Memcpy {} (Unified Memory)",
                       name_at(kMigrations, kind - std::ssize(kDirections), kDirections[0]));
  }
  return fmt::format("Memcpy {} ({} -> {})", name_at(kDirections, kind, kDirections[0]),
                     name_at(kMemories, from, "Unknown"), name_at(kMemories, to, "Unknown"));
}

trace::Integer unless_zero(trace::Integer id) { return id == 0 ? std::nullopt : id; }

class GpuTables {
 public:
  explicit GpuTables(Export& file) : file_(file) {}

  void read_kernels() {
    Query row = file_.database.select(
        "CUPTI_ACTIVITY_KIND_KERNEL",
        {KERNTAP_GPU_COLUMNS, "demangledName", "gridX?", "gridY?", "gridZ?", "blockX?", "blockY?", "blockZ?",
         "registersPerThread?", "staticSharedMemory?", "dynamicSharedMemory?", "graphNodeId?", "graphId?"});
    const auto dimensions = [&](int first) -> std::optional<trace::Dim3> {
      const trace::Integer x = row.maybe(first);
      if (!x) return std::nullopt;
      return trace::Dim3{*x, row.maybe(first + 1).value_or(1), row.maybe(first + 2).value_or(1)};
    };
    while (row.next()) {
      trace::Event event = event_of(row, Category::Kernel);
      trace::Kernel kernel{dimensions(Own + 1), dimensions(Own + 4), row.maybe(Own + 7)};
      if (const trace::Integer fixed = row.maybe(Own + 8)) {
        kernel.shared_memory_bytes = std::int64_t{static_cast<std::uint32_t>(*fixed)} +
                                     static_cast<std::uint32_t>(row.maybe(Own + 9).value_or(0));
      }
      place_.graph_node = unless_zero(row.maybe(Own + 10));
      place_.graph = unless_zero(row.maybe(Own + 11));
      event.details.kernel = &kernel;
      send_work(event, file_.database.string(row.integer(Own)));
    }
  }

  // By default Nsight records a graph's launch as one span, and not the kernels in it.
  void read_graphs() {
    Query row = file_.database.select("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", {KERNTAP_GPU_COLUMNS, "graphId"});
    while (row.next()) {
      const trace::Event event = event_of(row, Category::Kernel);
      place_.graph = row.integer(Own);
      send_work(event, fmt::format("CUDA graph {}", row.integer(Own)));
    }
  }

  void read_copies() {
    Query row = file_.database.select("CUPTI_ACTIVITY_KIND_MEMCPY",
                                      {KERNTAP_GPU_COLUMNS, "bytes", "graphNodeId?", "copyKind", "srcKind?",
                                       "dstKind?", "srcDeviceId?", "dstDeviceId?"});
    while (row.next()) {
      const trace::Event event = transfer_of(row, Category::Copy);
      if (row.maybe(Own + 5) && row.maybe(Own + 6)) {
        copy_.from_device = file_.machine.device(pid_, row.integer(Own + 5));
        copy_.in_device = event.pid;
        copy_.to_device = file_.machine.device(pid_, row.integer(Own + 6));
      }
      send_work(event, copy_name(row.integer(Own + 2), row.maybe(Own + 3), row.maybe(Own + 4)));
    }
  }

  void read_memsets() {
    Query row = file_.database.select("CUPTI_ACTIVITY_KIND_MEMSET",
                                      {KERNTAP_GPU_COLUMNS, "bytes", "graphNodeId?", "memKind?"});
    while (row.next()) {
      send_work(transfer_of(row, Category::Memset),
                fmt::format("Memset ({})", name_at(kMemories, row.maybe(Own + 2), "Unknown")));
    }
  }

  void read_syncs() {
    Query row = file_.database.select("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION",
                                      {KERNTAP_GPU_COLUMNS, "syncType", "eventId?"});
    while (row.next()) {
      trace::Event event = event_of(row, Category::GpuSync);
      event.name = name_at(kSyncs, row.maybe(Own), kSyncs[0]);
      trace::Sync sync{.kind = event.name};
      if (row.maybe(Own + 1) != kNone) sync.awaited_event = unless_zero(row.maybe(Own + 1));
      // Such a record names no device of its own, but its context lies on one.
      if (const auto device = devices_.find({pid_, place_.context}); device != devices_.end())
        place_.device = event.pid = device->second;
      const bool has_stream = static_cast<std::uint32_t>(row.integer(Stream)) != kNone;
      event.tid = has_stream ? file_.machine.stream(pid_, event.pid, row.integer(Stream)) : 0;
      event.stream = has_stream ? event.tid : -1;
      event.side = trace::Side::Syncs;
      event.details.sync = &sync;
      file_.sink.event(event);
    }
  }

  void read_overhead(std::string_view table) {
    for (Query row = file_.database.select(table, {"start", "end", "nameId"}); row.next();) {
      trace::Event event{.category = Category::Overhead,
                         .side = trace::Side::Overhead,
                         .name = file_.database.string(row.integer(2)),
                         .pid = trace::kOverheadPid};
      // The profiler goes on after the program, whose open ranges must not.
      const std::int64_t latest_ns = file_.latest_ns;
      file_.set_times(event, row.time(0), row.time(1));
      file_.latest_ns = latest_ns;
      file_.sink.event(event);
    }
  }

 private:
  trace::Event event_of(const Query& row, Category category) {
    pid_ = pid_of(row.maybe(Process).value_or(0));
    trace::Event event{.category = category,
                       .pid = file_.machine.device(pid_, row.integer(Device)),
                       .correlation = file_.machine.correlation(pid_, row.maybe(Correlation))};
    file_.set_times(event, row.time(Start), row.time(End));
    place_ = {.device = event.pid, .context = row.maybe(Context)};
    event.details.gpu = &place_;
    if (occupies_stream(category)) {
      event.stream = event.tid = file_.machine.stream(pid_, event.pid, row.integer(Stream));
      devices_[{pid_, place_.context}] = event.pid;
    }
    return event;
  }

  trace::Event transfer_of(const Query& row, Category category) {
    trace::Event event = event_of(row, category);
    const std::int64_t bytes = row.integer(Own);
    copy_ = {.bytes = bytes};
    if (event.duration_ns > 0)
      copy_.gigabytes_per_second = static_cast<double>(bytes) / static_cast<double>(event.duration_ns);
    place_.graph_node = unless_zero(row.maybe(Own + 1));
    event.details.copy = &copy_;
    return event;
  }

  void send_work(trace::Event event, std::string_view name) {
    event.name = name;
    file_.sink.event(event);
    if (event.correlation != 0)
      file_.sink.flow(
          {trace::FlowKind::Launch, false, event.correlation, event.pid, event.tid, event.start_ns});
  }

  Export& file_;
  std::map<std::pair<std::int64_t, trace::Integer>, std::int64_t> devices_;  // by pid and context
  // Of the current row:
  std::int64_t pid_ = 0;
  trace::GpuPlace place_;
  trace::Copy copy_;
};

}  // namespace

void read_gpu_tables(Export& file) {
  GpuTables tables(file);
  tables.read_kernels();
  tables.read_graphs();
  tables.read_copies();
  tables.read_memsets();
  tables.read_syncs();
  tables.read_overhead("PROFILER_OVERHEAD");
  tables.read_overhead("CUPTI_ACTIVITY_KIND_OVERHEAD");
}

}  // namespace kerntap::formats::nsight
