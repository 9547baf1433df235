// Records one CUDA call, whether a wrapper or a CUPTI callback saw it.
#pragma once

#include <cstdint>

#include "interpose/writer/thread_state.hpp"

namespace kerntap::interpose::runtime {

enum class CallKind : std::uint8_t {
  // With a stack.
  Launch,  // exactly one kernel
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
    if (params.config != nullptr) return details_of(*params.config);
  }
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

// Ties the thread's open call to GPU records that carry `correlation`. `spec` may be a call nested in it.
void correlate(ThreadState& thread, const CallSpec& spec, std::uint32_t correlation,
               const CallDetails& details, const char* kernel_name);

}  // namespace kerntap::interpose::runtime
