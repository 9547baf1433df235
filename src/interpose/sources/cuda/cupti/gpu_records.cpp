// Records have grown only at their ends since CUDA 12.0, so the oldest layouts read every version's.
#include "interpose/sources/cuda/cupti/gpu_records.hpp"

#include <cstdlib>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "interpose/core/segments.hpp"
#include "interpose/core/session.hpp"
#include "interpose/host/manners.hpp"
#include "interpose/sources/cuda/cupti/libcupti.hpp"
#include "interpose/sources/cuda/cupti/record_names.hpp"
#include "interpose/sources/cuda/recent_calls.hpp"
#include "interpose/writer/arguments.hpp"
#include "interpose/writer/stream.hpp"
#include "wire/clock_pair.hpp"

namespace kerntap::interpose::cupti {
namespace {

constexpr std::size_t kMaxDevices = 64;
constexpr std::uint32_t kFirstVersionToHandOverData = 22;  // CUPTI 12.4

struct Writer {
  Stream stream;
  std::array<Arguments<>, kMaxDevices> devices;
};

struct State {
  std::mutex mutex;
  Writer* writer = nullptr;
  wire::GpuClock first_clock;
  wire::GpuClock clock;
  bool clock_is_written = false;
};
constinit State state;
constinit std::atomic<bool> unfinished_expected{false};
constinit std::atomic<bool> id_missing{false};
constinit std::atomic<bool> abandoned{false};

template <class Record>
const Record& as(const CUpti_Activity& record) {
  return reinterpret_cast<const Record&>(record);
}

void write_device(Stream& stream, std::size_t index) {
  if (const wire::Id properties = stream.arguments(state.writer->devices[index].bytes())) {
    stream.write(wire::Label{.value = properties, .key = index}, wire::Labelled::Device);
  }
}

// A segment must be readable alone, so each gets the clock, the devices and CUPTI's version.
Stream& stream_for(wire::Epoch epoch) {
  Stream& stream = state.writer->stream;
  if (stream.epoch() != epoch) {
    stream.bind(epoch, wire::Role::Gpu);
    state.clock_is_written = false;
    Arguments<8192> cupti;
    cupti.add("version", library.version).add("path", std::string_view(library.path));
    stream.write(wire::Label{.value = stream.arguments(cupti.bytes())}, wire::Labelled::Cupti);
    for (std::size_t index = 0; index < kMaxDevices; ++index) write_device(stream, index);
  }
  if (!std::exchange(state.clock_is_written, true)) stream.write(state.clock);
  return stream;
}

// Only for work whose launch is unknown, so a rough conversion will do.
wire::Epoch epoch_by_time(std::uint64_t cupti_ns) {
  const auto since = [](std::uint64_t later, std::uint64_t earlier) {
    return static_cast<double>(static_cast<std::int64_t>(later - earlier));
  };
  const double span_ns = since(state.clock.cupti_ns, state.first_clock.cupti_ns);
  if (cupti_ns == 0 || span_ns <= 0) return segments::newest_unsealed();
  const double ticks_per_ns = since(state.clock.ticks, state.first_clock.ticks) / span_ns;
  return segments::open_at(state.clock.ticks +
                           static_cast<std::int64_t>(since(cupti_ns, state.clock.cupti_ns) * ticks_per_ns));
}

// For work whose id is that of a launch in a sealed segment.
wire::Epoch epoch_after_seal(const wire::GpuWork& work) {
  if (session::settings().flight.keep_last_ns != 0) return segments::oldest_unsealed();  // the window goes on
  // If it ran in no later cycle, it is late, and the sealed trace lists its launch as unfinished.
  const wire::Epoch epoch = work.start != 0 ? epoch_by_time(work.start) : 0;
  if (epoch != 0) {
    session::note(
        "some GPU work has the id of a launch in an earlier cycle, so it is shown without one; "
        "CUPTI does that to graphs before 13.1 Update 1");
  }
  return epoch;
}

// The stream of the segment that `work` belongs to, or null if it belongs to none.
Stream* route(const wire::GpuWork& work) {
  const std::optional<wire::Epoch> launched_in = launch_epochs.get(work.correlation);
  wire::Epoch epoch = launched_in ? *launched_in : epoch_by_time(work.start);
  if (epoch == 0) return nullptr;
  if (work.end == 0 && unfinished_expected) {
    if (segments::takes_gpu_records(epoch))
      session::area().segment(epoch).losses.fetch_or(wire::kGpuRecordsLate);
    return nullptr;
  }
  if (!segments::takes_gpu_records(epoch)) epoch = epoch_after_seal(work);
  return epoch != 0 ? &stream_for(epoch) : nullptr;
}

void write(wire::GpuActivity activity, wire::GpuWork work, std::string_view name,
           const Arguments<>& arguments) {
  if (Stream* stream = route(work)) {
    work.name = stream->text(name);
    work.arguments = stream->arguments(arguments.bytes());
    stream->write(work, activity);
  }
}

// Kernels, copies and memsets have these fields alike.
template <class Record>
void write_on_stream(wire::GpuActivity activity, const Record& record, std::string_view name,
                     Arguments<>& arguments) {
  arguments.add("context", record.contextId);
  if (record.graphId != 0) arguments.add("graph id", record.graphId).add("graph node id", record.graphNodeId);
  write(activity,
        {.correlation = record.correlationId,
         .start = record.start,
         .end = record.end,
         .stream = record.streamId,
         .device = static_cast<std::uint16_t>(record.deviceId)},
        name, arguments);
}

void write_kernel(const CUpti_ActivityKernel9& kernel) {
  if (kernel.correlationId == 0) id_missing = true;
  Arguments arguments;
  arguments.add_list("grid", kernel.gridX, kernel.gridY, kernel.gridZ)
      .add_list("block", kernel.blockX, kernel.blockY, kernel.blockZ)
      .add("registers per thread", kernel.registersPerThread)
      .add("shared memory", std::int64_t{kernel.staticSharedMemory} + kernel.dynamicSharedMemory);
  write_on_stream(wire::GpuActivity::Kernel, kernel, kernel.name != nullptr ? kernel.name : "", arguments);
}

template <class Copy>
void write_copy(const Copy& copy) {
  Arguments arguments;
  arguments.add("bytes", copy.bytes);
  if constexpr (requires { copy.srcDeviceId; }) {
    arguments.add("fromDevice", copy.srcDeviceId)
        .add("inDevice", copy.deviceId)
        .add("toDevice", copy.dstDeviceId);
  }
  write_on_stream(wire::GpuActivity::Copy, copy, copy_name(copy.copyKind, copy.srcKind, copy.dstKind).data(),
                  arguments);
}

void write_memset(const CUpti_ActivityMemset4& memset) {
  Arguments arguments;
  arguments.add("bytes", memset.bytes);
  write_on_stream(wire::GpuActivity::Memset, memset, memset_name(memset.memoryKind).data(), arguments);
}

// The record names no device; the exporter finds it from the context.
void write_sync(const CUpti_ActivitySynchronization& sync) {
  const std::string_view name = sync_name(sync.type);
  Arguments arguments;
  arguments.add("cuda_sync_kind", name).add("context", sync.contextId);
  if (sync.cudaEventId != CUPTI_SYNCHRONIZATION_INVALID_VALUE)
    arguments.add("wait_on_cuda_event_id", sync.cudaEventId);
  if (const auto record = awaited_records.get(sync.correlationId))
    arguments.add("wait_on_cuda_event_record_corr_id", *record);
  write(wire::GpuActivity::Sync,
        {.correlation = sync.correlationId, .start = sync.start, .end = sync.end, .stream = sync.streamId},
        name, arguments);
}

void write_overhead(const CUpti_ActivityOverhead3& overhead) {
  write(wire::GpuActivity::Overhead, {.start = overhead.start, .end = overhead.end},
        overhead_name(overhead.overheadKind), {});
  if (library.version >= kFirstVersionToHandOverData) std::free(overhead.overheadData);
}

// Its name is ours to free in some versions only. There is one dump per process, so it is left.
void keep_device(const CUpti_ActivityDevice4& device) {
  // Work names its device by CUDA's numbering, which leaves out what CUDA_VISIBLE_DEVICES hides.
  if (device.isCudaVisible == 0 || device.id >= kMaxDevices) return;
  Arguments<>& properties = state.writer->devices[device.id] = {};
  properties.add("id", device.id)
      .add("name", std::string_view(device.name != nullptr ? device.name : "").substr(0, 128))
      .add("totalGlobalMem", device.globalMemorySize)
      .add("computeMajor", device.computeCapabilityMajor)
      .add("computeMinor", device.computeCapabilityMinor)
      .add("maxThreadsPerBlock", device.maxThreadsPerBlock)
      .add("maxThreadsPerMultiprocessor", device.maxWarpsPerMultiprocessor * device.numThreadsPerWarp)
      .add("regsPerBlock", device.maxRegistersPerBlock)
      .add("regsPerMultiprocessor", device.maxRegistersPerMultiprocessor)
      .add("warpSize", device.numThreadsPerWarp)
      .add("sharedMemPerBlock", device.maxSharedMemoryPerBlock)
      .add("sharedMemPerMultiprocessor", device.maxSharedMemoryPerMultiprocessor)
      .add("numSms", device.numMultiprocessors);
  // The dump may have waited behind a running kernel, while later cycles began.
  for (wire::Epoch epoch = segments::oldest_unsealed(); segments::takes_gpu_records(epoch); ++epoch)
    write_device(stream_for(epoch), device.id);
}

void write_record(const CUpti_Activity& record) {
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return write_kernel(as<CUpti_ActivityKernel9>(record));
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return write_copy(as<CUpti_ActivityMemcpy5>(record));
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return write_copy(as<CUpti_ActivityMemcpyPtoP4>(record));
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return write_memset(as<CUpti_ActivityMemset4>(record));
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
      return write_sync(as<CUpti_ActivitySynchronization>(record));
    case CUPTI_ACTIVITY_KIND_OVERHEAD:
      return write_overhead(as<CUpti_ActivityOverhead3>(record));
    case CUPTI_ACTIVITY_KIND_DEVICE:
      return keep_device(as<CUpti_ActivityDevice4>(record));
    default:
      return;
  }
}

}  // namespace

void write_gpu_records(std::uint8_t* buffer, std::size_t valid_size) {
  if (abandoned) return;
  const std::lock_guard lock(state.mutex);
  if (state.writer == nullptr) {
    void* pages = map_pages(sizeof(Writer));
    if (pages == nullptr) return segments::mark_unsealed(wire::kGpuDropsUnknown);
    state.writer = new (pages) Writer;
    state.writer->stream.open(session::pool(), 0);
  }
  CUpti_Activity* record = nullptr;
  CUptiResult result = CUPTI_SUCCESS;
  while (valid_size > 0 &&
         (result = library.cuptiActivityGetNextRecord(buffer, valid_size, &record)) == CUPTI_SUCCESS)
    write_record(*record);
  if (result != CUPTI_SUCCESS && result != CUPTI_ERROR_MAX_LIMIT_REACHED)
    segments::mark_unsealed(wire::kGpuDropsUnknown);
}

void take_clock_pair() {
  const auto read_ticks = [] { return wire::read_ticks(session::pool().use_counter); };
  const wire::ClockPair pair = wire::closest_pair(read_ticks, [] {
    std::uint64_t ns = 0;
    library.cuptiGetTimestamp(&ns);
    return static_cast<std::int64_t>(ns);
  });
  if (pair.ns == 0) return;
  const std::lock_guard lock(state.mutex);
  state.clock = {.ticks = pair.ticks, .cupti_ns = static_cast<std::uint64_t>(pair.ns)};
  if (state.first_clock.ticks == 0) state.first_clock = state.clock;
  state.clock_is_written = false;
}

void expect_unfinished_records(bool expected) { unfinished_expected = expected; }

bool ids_were_missing() { return id_missing; }

void count_lost_records(std::uint64_t count) {
  if (const wire::Epoch epoch = segments::newest_unsealed())
    session::area().segment(epoch).dropped.fetch_add(count);
}

void abandon_gpu_records() { abandoned = true; }

}  // namespace kerntap::interpose::cupti
