#include "replay/gpu_events.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace kerntap::trace {
namespace {

using wire::GpuActivity;

// A new offset replaces the old only past this, or the noise in each would make neighbours overlap.
constexpr std::int64_t kClockStepNs = 5'000;
// CUPTI's mapping of GPU time puts work slightly before its launch now and then. That is not flagged.
constexpr std::int64_t kToleratedSkewNs = 100'000;
constexpr std::size_t kMostStreamsDescribed = 16;

bool occupies_stream(GpuActivity activity) { return activity <= GpuActivity::Memset; }

Category category_of(GpuActivity activity) {
  constexpr std::array kCategories{Category::Kernel, Category::Copy, Category::Memset, Category::GpuSync,
                                   Category::Overhead};
  return kCategories[static_cast<std::size_t>(activity)];
}

std::optional<std::int64_t> integer_argument(const DefinitionPtr& list, std::string_view key) {
  return list ? list->arguments().find<std::int64_t>(key) : std::nullopt;
}

}  // namespace

void GpuEvents::begin_pass(Pass pass) {
  pass_ = pass;
  offset_ns_.reset();
  for (auto& [key, stream] : streams_) stream.lanes = {};
}

bool GpuEvents::read(wire::Bytes bytes) {
  return wire::for_each_record(bytes, [this](const wire::Header& header, wire::Bytes record) {
    if (header.kind == wire::Kind::Define) definitions_.add(header, record);
    if (header.kind == wire::Kind::GpuClock) align_clocks(wire::load<wire::GpuClock>(record));
    if (header.kind == wire::Kind::Label)
      label(wire::load<wire::Label>(record), static_cast<wire::Labelled>(header.variant));
    const auto activity = static_cast<GpuActivity>(header.variant);
    if (header.kind == wire::Kind::GpuWork && activity <= GpuActivity::Overhead)
      on_work(wire::load<wire::GpuWork>(record), activity);
  });
}

void GpuEvents::align_clocks(const wire::GpuClock& record) {
  const std::int64_t offset_ns =
      cycle_.timeline.ns(record.ticks) - static_cast<std::int64_t>(record.cupti_ns % (4 * kLatestNs));
  if (!offset_ns_ || std::abs(offset_ns - *offset_ns_) > kClockStepNs) offset_ns_ = offset_ns;
}

void GpuEvents::label(const wire::Label& record, wire::Labelled what) {
  const DefinitionPtr& properties = definitions_.arguments(record.value);
  if (properties && what == wire::Labelled::Device) {
    const auto index = static_cast<std::uint16_t>(record.key);
    devices_[index] = properties;
    trace_.devices[index] = properties->arguments().json();
  }
  if (properties && what == wire::Labelled::Cupti) trace_.cupti = properties->arguments().json();
}

// Work with no usable time is put at its launch, with no length.
GpuEvents::Placed GpuEvents::place(const wire::GpuWork& work, const std::optional<Launch>& launch) const {
  const std::int64_t fallback_ns = launch ? launch->start_ns : cycle_.end_ns;
  const auto converted = [&](std::uint64_t cupti_ns) {
    return std::clamp<std::int64_t>(
        static_cast<std::int64_t>(cupti_ns % (4 * kLatestNs)) + offset_ns_.value_or(0), 0, kLatestNs);
  };
  if (work.start == 0 || work.end == 0) return {fallback_ns, fallback_ns, BadTime::Zero};
  const std::int64_t start_ns = converted(work.start);
  const std::int64_t end_ns = converted(work.end);
  if (work.end < work.start || end_ns < start_ns) return {fallback_ns, fallback_ns, BadTime::Reversed};
  return {start_ns, end_ns,
          launch && launch->start_ns - start_ns > kToleratedSkewNs ? BadTime::Skewed : BadTime::None};
}

void GpuEvents::on_work(const wire::GpuWork& work, GpuActivity activity) {
  Launches& launches = cycle_.launches;
  const LaunchIndex index = launches.by_correlation.get(work.correlation);
  const Placed placed = place(work, index != 0 ? std::optional(launches.all.get(index)) : std::nullopt);
  if (pass_ == Pass::Measure) {
    if (occupies_stream(activity)) measure(work, placed, index);
  } else if (placed.end_ns >= cycle_.window_start_ns) {
    write(work, activity, placed, index);
  }
}

void GpuEvents::measure(const wire::GpuWork& work, const Placed& placed, LaunchIndex index) {
  if (const auto context = integer_argument(definitions_.arguments(work.arguments), "context"))
    device_of_context_[*context] = work.device;
  const bool is_timed = placed.bad_time == BadTime::None;
  Stream& stream = streams_[{work.device, work.stream}];
  if (is_timed && stream.lanes.place(placed.start_ns, placed.end_ns) > 0) stream.has_overlaps = true;
  if (index == 0) return;

  Launch& launch = cycle_.launches.all.edit(index);
  if (!std::exchange(launch.has_record, true)) {
    launch.device = work.device;
    launch.stream = work.stream;
    auto& known = stream_of_handle_.try_emplace(launch.stream_handle, work.stream).first->second;
    if (known != work.stream) known.reset();
    if (const auto name = cycle_.stream_names.extract(launch.stream_handle))
      trace_.rows.name_stream({work.device, work.stream}, name.mapped());
  }
  if (!is_timed || launch.device != work.device || launch.stream != work.stream) return;
  launch.gpu_start_ns = launch.has_extent ? std::min(launch.gpu_start_ns, placed.start_ns) : placed.start_ns;
  launch.gpu_end_ns = std::max(launch.gpu_end_ns, placed.end_ns);
  launch.has_extent = true;
}

Row GpuEvents::row_for(const wire::GpuWork& work, GpuActivity activity, const Placed& placed) {
  Rows& rows = trace_.rows;
  const auto beside = [&](Row main, Side side) {
    return rows.beside(main, side, placed.start_ns, placed.end_ns);
  };
  if (activity == GpuActivity::Overhead) return beside({Rows::kOverheadPid, 0}, Side::Overhead);
  if (activity == GpuActivity::Sync) {
    const auto device = device_of_context_.find(
        integer_argument(definitions_.arguments(work.arguments), "context").value_or(0));
    const std::int64_t pid = device != device_of_context_.end() ? device->second : 0;
    return beside(work.stream == wire::kNoStream ? Row{pid, 0} : Row{pid, work.stream}, Side::Syncs);
  }
  const Row main = rows.stream(work.device, work.stream);
  const bool fits = placed.bad_time == BadTime::None &&
                    streams_[{work.device, work.stream}].lanes.place(placed.start_ns, placed.end_ns) == 0;
  return fits ? main : beside(main, Side::Overlapping);
}

void GpuEvents::write(const wire::GpuWork& work, GpuActivity activity, const Placed& placed,
                      LaunchIndex index) {
  const Launch launch = cycle_.launches.all.get(index);
  const DefinitionPtr& name = definitions_.text(work.name);
  const DefinitionPtr& own_arguments = definitions_.arguments(work.arguments);
  const Row row = row_for(work, activity, placed);
  Event event{.category = category_of(activity),
              .bad_time = placed.bad_time,
              .name = activity == GpuActivity::Kernel && name ? name->kernel_name() : text_of(name),
              .pid = row.pid,
              .tid = row.tid,
              .start_ns = placed.start_ns,
              .duration_ns = placed.end_ns - placed.start_ns,
              .correlation = work.correlation,
              .external_id = launch.external_id,
              .frame = launch.site.frame,
              .source = trace_.stacks.source(launch.site.source)};

  const auto items = arguments_of(own_arguments);
  arguments_.assign(items.begin(), items.end());
  if (activity != GpuActivity::Overhead) {
    event.stream = work.stream == wire::kNoStream ? -1 : std::int64_t{work.stream};
    arguments_.push_back({"device", row.pid});
  }
  if (activity == GpuActivity::Kernel) add_occupancy(work);
  if (activity != GpuActivity::Kernel && event.duration_ns > 0) {
    if (const auto bytes = integer_argument(own_arguments, "bytes")) {
      arguments_.push_back(
          {"memory bandwidth (GB/s)", static_cast<double>(*bytes) / static_cast<double>(event.duration_ns)});
    }
  }
  if (const auto stream = activity == GpuActivity::Sync ? awaited_stream(own_arguments) : std::nullopt)
    arguments_.push_back({"wait_on_stream", std::int64_t{*stream}});
  const ArgumentList collective(cycle_.launches.texts.get(launch.collective));
  for (const Argument& argument : collective.items()) {
    if (!argument.key.starts_with("Input ") && argument.key != "Concrete Inputs")
      arguments_.push_back(argument);
  }
  event.arguments = arguments_;
  trace_.sink.event(event);

  if (placed.bad_time != BadTime::None) ++trace_.loose.bad_gpu_times;
  if (index == 0 || !occupies_stream(activity)) return;
  trace_.loose.largest_skew_ns = std::max(trace_.loose.largest_skew_ns, launch.start_ns - placed.start_ns);
  write_flow(event, index);
}

void GpuEvents::add_occupancy(const wire::GpuWork& kernel) {
  const DefinitionPtr& device = devices_[kernel.device];
  const DefinitionPtr& shape = definitions_.arguments(kernel.arguments);
  if (!device || !shape) return;
  KnownOccupancy& known = occupancies_[kernel.arguments];
  if (known.device != device || known.kernel != shape)
    known = {device, shape, estimate_occupancy(device->arguments(), shape->arguments())};
  if (!known.estimate) return;
  const auto& [blocks_per_sm, warps_per_sm, percent] = *known.estimate;
  arguments_.push_back({"blocks per SM", blocks_per_sm});
  arguments_.push_back({"warps per SM", warps_per_sm});
  if (percent) arguments_.push_back({"est. achieved occupancy %", *percent});
}

// The stream on which the event that a sync waits for was recorded.
std::optional<std::uint32_t> GpuEvents::awaited_stream(const DefinitionPtr& sync_arguments) {
  const auto record = integer_argument(sync_arguments, "wait_on_cuda_event_record_corr_id");
  const LaunchIndex index = record ? cycle_.launches.by_correlation.get(*record) : 0;
  if (index == 0) return std::nullopt;
  const auto known = stream_of_handle_.find(cycle_.launches.all.get(index).stream_handle);
  return known != stream_of_handle_.end() ? known->second : std::nullopt;
}

// An arrow has one start and one end, so a graph's launch gets one for each node, and only the first has the
// correlation as its id. An arrow cannot point back in time.
void GpuEvents::write_flow(const Event& work, LaunchIndex index) {
  Launch& launch = cycle_.launches.all.edit(index);
  const std::int64_t arrives_ns = std::max(work.start_ns, launch.start_ns + 1);
  if (work.bad_time != BadTime::None || arrives_ns >= work.start_ns + work.duration_ns ||
      launch.start_ns < cycle_.window_start_ns)
    return;
  const std::uint64_t id = std::exchange(launch.has_flow, true) ? ++trace_.last_flow_id : work.correlation;
  trace_.sink.flow({FlowKind::Launch, true, id, trace_.pid, launch.tid, launch.start_ns});
  trace_.sink.flow({FlowKind::Launch, false, id, work.pid, work.tid, arrives_ns});
}

// A stream runs one thread's work in the order of its launches, so that thread's nested ranges nest there
// too.
void GpuEvents::project_ranges() {
  Launches& launches = cycle_.launches;
  std::map<StreamKey, std::pair<std::int64_t, std::int64_t>> extents;
  for (std::uint64_t number = launches.range_count; number-- > 0;) {
    const RangeOverLaunches range = launches.ranges.get(number);
    extents.clear();
    for (LaunchIndex index = range.last; index > range.before;) {
      const Launch launch = launches.all.get(index);
      index = launch.previous;
      if (!launch.has_extent) continue;
      auto& [start_ns, end_ns] =
          extents.try_emplace({launch.device, launch.stream}, launch.gpu_start_ns, launch.gpu_end_ns)
              .first->second;
      start_ns = std::min(start_ns, launch.gpu_start_ns);
      end_ns = std::max(end_ns, launch.gpu_end_ns);
    }
    for (const auto& [key, extent] : extents) {
      const auto [start_ns, end_ns] = extent;
      if (end_ns < cycle_.window_start_ns) continue;
      Stream& stream = streams_[key];
      if (stream.ranges_from == 0) stream.ranges_from = range.tid;
      Row row = trace_.rows.stream(key.first, key.second);
      if (!range.nests || stream.has_overlaps || stream.ranges_from != range.tid)
        row = trace_.rows.beside(row, Side::Ranges, start_ns, end_ns);
      trace_.sink.event({.category = Category::GpuRange,
                         .name = launches.texts.get(range.name),
                         .pid = row.pid,
                         .tid = row.tid,
                         .start_ns = start_ns,
                         .duration_ns = end_ns - start_ns,
                         .external_id = range.external_id});
    }
  }
}

void GpuEvents::find_unfinished_launches() {
  constexpr std::size_t kLongestName = 120;
  Launches& launches = cycle_.launches;
  std::map<std::uint64_t, std::pair<Launch, std::uint64_t>>
      waiting;  // the first and the count, by stream handle
  for (LaunchIndex index = 1; index <= launches.count; ++index) {
    const Launch launch = launches.all.get(index);
    if (launch.work != wire::Work::Kernel || launch.has_record || launch.has_failed ||
        launch.start_ns < cycle_.window_start_ns)
      continue;
    ++trace_.loose.unfinished_launches;
    if (waiting.size() == kMostStreamsDescribed && !waiting.contains(launch.stream_handle)) continue;
    auto& [first, count] = waiting.try_emplace(launch.stream_handle, launch, 0).first->second;
    if (launch.start_ns < first.start_ns) first = launch;
    ++count;
  }
  for (const auto& [handle, entry] : waiting) {
    const auto& [first, count] = entry;
    const std::string name = demangle(launches.texts.get(first.kernel_name)).substr(0, kLongestName);
    const std::string_view source = trace_.stacks.source(first.site.source);
    // 1 and 2 are CUDA's explicit handles for the default streams.
    trace_.loose.streams.push_back(
        fmt::format("{}: {} never finished, starting with {}{}{}",
                    handle <= 2 ? "the default stream" : fmt::format("stream {:#x}", handle),
                    count == 1 ? "1 launch" : fmt::format("{} launches", count),
                    name.empty() ? "a kernel" : name, source.empty() ? "" : " at ", source));
  }
}

}  // namespace kerntap::trace
