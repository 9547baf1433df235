// Records one CUDA call, whether a wrapper or a CUPTI callback saw it.
#pragma once

#include <cstdint>
#include <optional>

#include "interpose/writer/thread_state.hpp"

namespace kerntap::interpose::cuda {

enum class CallKind : std::uint8_t {
  // With a stack.
  Launch,  // exactly one kernel
  GraphLaunch,
  Submit,  // any amount of GPU work
  Copy,
  Allocate,
  Sync,
  // Without.
  Poll,
  Manage,
  // Watched outside cycles too.
  BeginCapture,
  EndCapture,
  Reset,
  Start,
  Stop,
};

constexpr bool can_have_gpu_records(CallKind kind) { return kind <= CallKind::Sync; }
constexpr bool is_always_watched(CallKind kind) { return kind >= CallKind::BeginCapture; }

struct CallSpec {
  const char* name;
  std::uint32_t callback_id;
  CallKind kind;
  bool is_driver;
};

struct CallDetails {
  static constexpr std::uint64_t kUnknown = ~std::uint64_t{0};

  std::uint64_t bytes = kUnknown;
  std::uint64_t stream_handle = kUnknown;
  std::uint64_t event_handle = kUnknown;
  std::uint64_t direction = kUnknown;  // a cudaMemcpyKind
  const void* launched = nullptr;      // the driver's handle of a kernel, or an executable graph
};

// Reads whichever of NVIDIA's `*_params` structs it is given, by the names of their fields.
template <class Params>
CallDetails details_of(const Params& params) {
  CallDetails details;
  const auto handle = [](const void* object) { return reinterpret_cast<std::uintptr_t>(object); };
  if constexpr (requires { params.stream; }) details.stream_handle = handle(params.stream);
  if constexpr (requires { params.hStream; }) details.stream_handle = handle(params.hStream);
  if constexpr (requires { params.event; }) details.event_handle = handle(params.event);
  if constexpr (requires { params.hEvent; }) details.event_handle = handle(params.hEvent);
  if constexpr (requires { params.config; }) {
    if (params.config != nullptr) details = details_of(*params.config);
  }
  if constexpr (requires { params.f; }) details.launched = params.f;
  if constexpr (requires { params.graphExec; }) details.launched = params.graphExec;
  if constexpr (requires { params.hGraphExec; }) details.launched = params.hGraphExec;
  if constexpr (requires {
                  params.hGraph;
                  params.hStream;
                })
    details.launched = params.hGraph;
  if constexpr (requires { params.count; }) details.bytes = params.count;
  if constexpr (requires { params.size; }) details.bytes = params.size;
  if constexpr (requires { params.ByteCount; }) details.bytes = params.ByteCount;
  if constexpr (requires { params.bytesize; }) details.bytes = params.bytesize;
  // An array's width counts elements; elsewhere it counts bytes.
  if constexpr (requires { params.width * params.height; } && !requires { params.desc; })
    details.bytes = params.width * params.height;
  if constexpr (requires { params.kind; }) details.direction = params.kind;
  return details;
}

// For the outermost call only. `enter` fills the thread's OpenCall, apart from who owns it.
void enter(ThreadState& thread, const CallSpec& spec, const CallDetails& details);
void leave(ThreadState& thread, const CallSpec& spec, int result);

// What a CUPTI callback adds to a call.
struct Link {
  std::uint32_t correlation = 0;
  const char* kernel_name = nullptr;  // may be an invalid pointer
  std::optional<std::uint32_t> graph_records{};
};

// Ties the thread's open call to its GPU records. `spec` may be a call nested in it.
void correlate(ThreadState& thread, const CallSpec& spec, const CallDetails& details, const Link& link);

// A kernel's handle may mean another kernel from now on.
void on_module_unload();

}  // namespace kerntap::interpose::cuda
