// How a Timeline takes events in. walker.cpp hands them out.
#include "analysis/walk/timeline.hpp"

#include <algorithm>

#include "trace/rows.hpp"

namespace kerntap::analysis {
namespace {

using trace::Category;

constexpr std::size_t kDeepestStack = 1024;  // also ends a cycle in a damaged file

std::optional<PythonFrame> first_users_frame(std::string_view frames) {
  while (!frames.empty()) {
    const std::size_t size = std::min(frames.find(';'), frames.size());
    if (auto frame = users_python_frame(frames.substr(0, size))) return frame;
    frames.remove_prefix(std::min(size + 1, frames.size()));
  }
  return {};
}

}  // namespace

std::uint32_t Timeline::Rows::index(Key key) {
  if (!keys.empty() && keys[latest] == key) return latest;
  const auto [place, added] = indices.try_emplace(key, keys.size());
  if (added) keys.push_back(key);
  return latest = place->second;
}

TextId Timeline::name_id(std::string_view name) {
  const TextId id = texts_.id(name);
  if (id >= meanings_.size()) {
    meanings_.resize(id + 1);
    understood_.resize(id + 1);
  }
  if (understood_[id]) return id;
  understood_[id] = true;
  meanings_[id] = {.call = call_kind(name),
                   .step = step_name_ ? !name.empty() && name == *step_name_ : step_number(name).has_value(),
                   .communication = is_communication_kernel(name),
                   .host_collective = is_host_collective(name),
                   .data_loading = is_data_loading(name),
                   .garbage_collection = name == "Python GC",
                   .cache_lookup = name == "TorchDynamo Cache Lookup",
                   .compiled_region = compilation_number(name).has_value(),
                   .pageable = name.find("Pageable") != std::string_view::npos};
  if (const auto frame = users_python_frame(name)) {
    meanings_[id].python_site = {texts_.id(frame->source), texts_.id(frame->function)};
  }
  return id;
}

void Timeline::event(const trace::Event& event) {
  const bool timed = event.has_duration();
  const std::int64_t duration = timed ? event.duration_ns : 0;
  switch (event.category) {
    case Category::Kernel:
    case Category::Copy:
    case Category::Memset:
      add_gpu(event, duration);
      break;
    case Category::RuntimeCall:
    case Category::DriverCall:
    case Category::Operator:
    case Category::Range:
    case Category::PythonFunction:
      add_host(event, duration);
      break;
    case Category::HostInstant:
      return add_memory(event);
    default:
      return;
  }
  if (!timed) return;
  last_ns_ = std::max(first_ns_ ? last_ns_ : event.start_ns, event.start_ns + duration);
  first_ns_ = std::min(first_ns_.value_or(event.start_ns), event.start_ns);
}

void Timeline::add_host(const trace::Event& event, std::int64_t duration) {
  HostSpan span{.start = event.start_ns,
                .duration = duration,
                .correlation = event.correlation,
                .name = name_id(event.name),
                .source = texts_.id(event.source),
                .frame = event.frame,
                .row = rows_.index({event.pid, event.tid}),
                .category = event.category,
                .timed = event.has_duration()};
  const trace::Origin& origin = or_empty(event.details.origin);
  if (meanings_[span.name].compiled_region) {
    span.detail = texts_.id(origin.compiled_function.value_or(""));
  } else if (keep_shapes_ && event.category == Category::Operator) {
    const trace::List* dims = or_empty(event.details.inputs).dims;
    std::string shapes = dims != nullptr ? dims->json : "";
    std::erase_if(shapes, [](char c) { return c <= ' '; });
    span.detail = texts_.id(shapes);
  }
  if (const auto frame = first_users_frame(origin.python_frames.value_or(""))) {
    span.source = texts_.id(frame->source);
    functions_.try_emplace(span.source, texts_.id(frame->function));
  }
  if (meanings_[span.name].step && !event.unfinished && duration > 0) {
    steps_.push_back({span.start, span.end(), step_number(event.name).value_or(0)});
  }
  host_.add(span);
}

void Timeline::add_gpu(const trace::Event& event, std::int64_t duration) {
  GpuWork work{.start = event.start_ns,
               .duration = duration,
               .name = name_id(event.name),
               .source = texts_.id(event.source),
               .stream = streams_.index({event.pid, event.stream.value_or(event.tid)}),
               .category = event.category,
               .timed = event.has_duration(),
               .skewed = event.bad_time == trace::BadTime::Skewed,
               .launch = {.correlation = event.correlation, .frame = event.frame}};
  if (event.category != Category::Kernel) {
    work.bytes = or_empty(event.details.copy).bytes.value_or(0);
  } else if (meanings_[work.name].communication) {
    const trace::Collective& collective = or_empty(event.details.collective);
    work.group =
        texts_.id(std::string(collective.group_name.value_or("")) += collective.group_ranks.value_or(""));
  }
  if (!work.timed) ++untimed_gpu_work_;
  gpu_.add({work});
}

void Timeline::add_memory(const trace::Event& event) {
  const trace::Memory& memory = or_empty(event.details.memory);
  if (!memory.total_allocated) return;
  const bool on_host = memory.device_type.value_or(0) == 0;
  const std::int64_t device = memory.device.value_or(0);
  std::int64_t& peak = peak_memory_[on_host ? "CPU" : "GPU " + std::to_string(device)];
  peak = std::max(peak, *memory.total_allocated);
}

void Timeline::frame(const trace::Frame& frame) {
  const std::string source =
      frame.file.empty() ? "" : std::string(frame.file) + ':' + std::to_string(frame.line);
  frames_[frame.id] = {frame.parent, texts_.id(frame.name), texts_.id(source)};
}

void Timeline::track(const trace::Track& track) {
  if (const auto side_row = side_row_of(track))
    real_tids_[{track.pid, track.tid.value_or(0)}] = side_row->real_tid;
}

std::pair<std::int64_t, std::int64_t> Timeline::thread_of(std::uint32_t row) const {
  const Rows::Key& key = rows_.keys[row];
  const auto real = real_tids_.find(key);
  return info_.own && real != real_tids_.end() ? Rows::Key{key.first, real->second} : key;
}

void Timeline::end(const trace::TraceInfo& info) {
  info_ = info;
  // Version 0.1.0 called such a trace complete.
  if (info_.own && info_.complete && untimed_gpu_work_ != 0) {
    info_.complete = false;
    info_.details.push_back({"incomplete_because", R"(["some GPU work has no usable time"])"});
  }
  std::ranges::sort(steps_, {}, &StepSpan::start);
  if (!step_name_) return;
  for (std::int64_t number = 0; StepSpan& step : steps_) step.number = number++;
}

std::vector<StackFrame> Timeline::stack(trace::FrameId innermost) const {
  std::vector<StackFrame> stack;
  for (auto at = frames_.find(innermost); at != frames_.end() && stack.size() < kDeepestStack;
       at = frames_.find(at->second.parent)) {
    stack.push_back(at->second);
  }
  return stack;
}

}  // namespace kerntap::analysis
