// How a Timeline takes events in. timeline_walk.cpp hands them out.
#include "analysis/walk/timeline.hpp"

#include <algorithm>

#include "support/json_stream.hpp"

namespace kerntap::analysis {
namespace {

using trace::Category;

constexpr std::size_t kDeepestStack = 1024;  // also ends a cycle in a damaged file

template <class Value>
std::optional<Value> argument(const trace::Event& event, std::string_view key) {
  for (const trace::Argument& candidate : event.arguments) {
    const auto* value = std::get_if<Value>(&candidate.value);
    if (value != nullptr && candidate.key == key) return *value;
  }
  return {};
}

std::string_view text_argument(const trace::Event& event, std::string_view key) {
  return argument<std::string_view>(event, key).value_or("");
}

// Scripts that rewrite traces sometimes quote numbers.
std::optional<std::int64_t> integer_argument(const trace::Event& event, std::string_view key) {
  const auto number = argument<std::int64_t>(event, key);
  return number ? number : JsonValue{JsonValue::Kind::String, text_argument(event, key)}.integer();
}

// Traces from before 2022 give each operator its frames, innermost first, between semicolons.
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
  const bool timed = event.bad_time == trace::BadTime::None;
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
                .timed = event.bad_time == trace::BadTime::None};
  if (meanings_[span.name].compiled_region) {
    span.detail = texts_.id(text_argument(event, "function"));
  } else if (keep_shapes_ && event.category == Category::Operator) {
    std::string shapes(argument<trace::Json>(event, "Input Dims").value_or(trace::Json{}).text);
    std::erase_if(shapes, [](char c) { return c <= ' '; });
    span.detail = texts_.id(shapes);
  }
  if (const auto frame = first_users_frame(text_argument(event, "Call stack"))) {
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
               .timed = event.bad_time == trace::BadTime::None,
               .launch = {.correlation = event.correlation, .frame = event.frame}};
  if (event.category != Category::Kernel) {
    work.bytes = integer_argument(event, "bytes").value_or(0);
  } else if (meanings_[work.name].communication) {
    work.group = texts_.id(std::string(text_argument(event, "Process Group Name")) +=
                           text_argument(event, "Process Group Ranks"));
  }
  gpu_.add({work});
}

void Timeline::add_memory(const trace::Event& event) {
  const auto allocated = integer_argument(event, "Total Allocated");
  if (!allocated) return;
  const bool on_host = integer_argument(event, "Device Type").value_or(0) == 0;
  const std::int64_t device = integer_argument(event, "Device Id").value_or(0);
  std::int64_t& peak = peak_memory_[on_host ? "CPU" : "GPU " + std::to_string(device)];
  peak = std::max(peak, *allocated);
}

void Timeline::frame(const trace::Frame& frame) {
  const std::string source =
      frame.file.empty() ? "" : std::string(frame.file) + ':' + std::to_string(frame.line);
  frames_[frame.id] = {frame.parent, texts_.id(frame.name), texts_.id(source)};
}

void Timeline::end(const trace::TraceInfo& info) {
  info_ = info;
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
