#include "interpose/sources/cuda/cuda_calls.hpp"

#include <utility>

#include "interpose/core/cycles.hpp"
#include "interpose/core/session.hpp"
#include "interpose/sources/cuda/cupti/activity.hpp"
#include "interpose/sources/cuda/recent_calls.hpp"
#include "interpose/stacks/native_stack.hpp"
#include "interpose/writer/arguments.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::runtime {
namespace {

constexpr int kNotReady = 600;  // the same in the runtime and the driver

// Streams join a capture through events, unseen, so any capture makes every launch a possible graph node.
constinit std::atomic<int> captures_under_way{0};

// As Kineto names it.
std::string_view shown_name(std::string_view name) {
  if (name.starts_with("__")) name.remove_prefix(2);
  if (name.ends_with("_v2")) name.remove_suffix(3);
  return name;
}

[[gnu::noinline]] wire::Id define_arguments(Stream& stream, std::uint64_t hash, const CallSpec& spec,
                                            const CallDetails& details) {
  constexpr std::array kDirections{"HtoH", "HtoD", "DtoH", "DtoD"};
  Arguments arguments;
  arguments.add("cbid", spec.callback_id);
  if (details.bytes != CallDetails::kUnknown) arguments.add("bytes", details.bytes);
  if (details.direction < kDirections.size())
    arguments.add("direction", std::string_view(kDirections[details.direction]));
  // Not "stream": HTA takes any event with that key for GPU work.
  if (details.stream_handle != CallDetails::kUnknown) arguments.add("stream handle", details.stream_handle);
  return stream.define(wire::Definition::Arguments, hash, arguments.bytes());
}

wire::Span span_of(const CallSpec& spec) {
  if (spec.kind == CallKind::Poll) return spec.is_driver ? wire::Span::DriverPoll : wire::Span::RuntimePoll;
  return spec.is_driver ? wire::Span::DriverCall : wire::Span::RuntimeCall;
}

bool in_one_cycle(wire::Epoch first, wire::Epoch second) {
  return first == second || session::area().segment(first).cycle == session::area().segment(second).cycle;
}

// CUPTI's record of a wait names the event, but not the call that recorded it.
void follow_event(const CallSpec& spec, std::uint32_t correlation, const CallDetails& details) {
  static constinit cupti::RecentValues<std::size_t{1} << 14> last_records;
  const auto event = static_cast<std::uint32_t>(mix(details.event_handle, 0));
  if (spec.kind == CallKind::Manage) {
    const bool records = details.stream_handle != CallDetails::kUnknown;
    last_records.set(event, records ? correlation : 0);
  } else if (const std::uint32_t record = last_records.get(event).value_or(0)) {
    cupti::awaited_records.set(correlation, record);
  }
}

// False if the call's cycle has ended.
bool write_link(const OpenCall& call, const CallSpec& spec, const char* kernel_name) {
  const Recorder recorder(Recorder::Purpose::Detail);
  if (!recorder || !in_one_cycle(call.epoch, recorder->epoch())) return false;
  const wire::Work launch =
      captures_under_way.load(std::memory_order_relaxed) > 0 ? wire::Work::Captured : wire::Work::Kernel;
  const wire::Id name = kernel_name != nullptr ? recorder->text(kernel_name) : wire::Id{0};
  recorder->write(
      wire::Correlate{
          .correlation = call.correlation, .stream_handle = call.stream_handle, .kernel_name = name},
      spec.kind == CallKind::Launch ? launch : wire::Work::Possible);
  return true;
}

}  // namespace

void enter(ThreadState& thread, const CallSpec& spec, const CallDetails& details) {
  thread.call = {};
  thread.submitting_in.store(0, std::memory_order_relaxed);
  thread.call.stream_handle = details.stream_handle;
  if (spec.kind == CallKind::Stop) return cycles::stop_called();
  if (spec.kind == CallKind::Start) return;
  if (spec.kind == CallKind::Reset) cupti::flush(cupti::Flush::Finished);

  Recorder recorder;
  if (!recorder) return;
  Stream& stream = recorder.thread().stream;
  if (spec.kind <= CallKind::Copy) thread.submitting_in.store(stream.epoch(), std::memory_order_relaxed);
  const wire::Stack stack = spec.kind <= CallKind::Sync ? stacks::capture(recorder) : wire::Stack{};
  const std::uint64_t spec_hash = mix(reinterpret_cast<std::uintptr_t>(&spec), 0);
  wire::Id name = stream.find(wire::Definition::Text, spec_hash);
  if (name == 0) name = stream.define(wire::Definition::Text, spec_hash, shown_name(spec.name));
  const std::uint64_t hash = mix(mix(spec_hash ^ details.direction, details.bytes), details.stream_handle);
  wire::Id arguments = stream.find(wire::Definition::Arguments, hash);
  if (arguments == 0) arguments = define_arguments(stream, hash, spec, details);
  thread.call.epoch = stream.epoch();
  thread.call.token = recorder.begin(span_of(spec), name, arguments, stack);
}

void leave(ThreadState& thread, const CallSpec& spec, int result) {
  thread.submitting_in.store(0, std::memory_order_release);
  if (thread.call.token != 0) {
    if (Recorder recorder(Recorder::Purpose::Detail); recorder) {
      if (result != 0 && result != kNotReady) [[unlikely]] {
        recorder.amend(thread.call.token, Arguments<32>().add("error", result).bytes());
      }
      recorder.end(thread.call.token);
    }
  }
  // After the call, which may be the one that starts CUDA and with it CUPTI.
  if (spec.kind == CallKind::Start) cycles::start_called();
  if (spec.kind == CallKind::BeginCapture && result == 0) ++captures_under_way;
  if (spec.kind == CallKind::EndCapture && captures_under_way.fetch_sub(1) <= 0) ++captures_under_way;
  thread.call = {};
}

void correlate(ThreadState& thread, const CallSpec& spec, std::uint32_t correlation,
               const CallDetails& details, const char* kernel_name) {
  OpenCall& call = thread.call;
  if (correlation == call.correlation && kernel_name == nullptr) return;
  const bool is_new = std::exchange(call.correlation, correlation) != correlation;
  if (call.stream_handle == CallDetails::kUnknown) call.stream_handle = details.stream_handle;
  if (details.event_handle != CallDetails::kUnknown) follow_event(spec, correlation, details);
  const bool is_linked = call.token != 0 && write_link(call, spec, kernel_name);
  // Work whose cycle ended before its launch had an id belongs to no cycle.
  if (is_new && can_have_gpu_records(spec.kind))
    cupti::launch_epochs.set(correlation, is_linked ? call.epoch : 0);
}

}  // namespace kerntap::interpose::runtime
