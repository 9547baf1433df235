// The body of every wrapper around the shared CUDA runtime.
#pragma once

#include <type_traits>

#include "interpose/sources/cuda/cuda_calls.hpp"
#include "interpose/sources/cuda/wrappers/real_function.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::cuda {

// What a program gets that finds a wrapper by name with no runtime loaded: cudaErrorInitializationError.
constexpr int kNoRuntime = 3;

// `Params` is NVIDIA's struct of the call's parameters, or void to leave them unread.
template <class Params, class... Values>
[[gnu::noinline]] int call_recorded(const CallSpec& spec, std::size_t wrapper, const char* symbol,
                                    const void* return_address, Values... values) {
  auto* real = reinterpret_cast<int (*)(Values...)>(real_function(wrapper, symbol, return_address));
  if (real == nullptr) return kNoRuntime;
  ThreadState* thread = thread_state();
  if (thread == nullptr || thread->call.wrapped) return real(values...);
  if constexpr (std::is_void_v<Params> || sizeof...(Values) == 0) {
    enter(*thread, spec, {});
  } else {
    enter(*thread, spec, details_of(Params{values...}));
  }
  thread->call.wrapped = true;
  if (spec.kind == CallKind::Allocate) {
    const Caller* caller = caller_at(reinterpret_cast<std::uintptr_t>(return_address));
    thread->call.is_from_pytorch_allocator = caller != nullptr && caller->is_pytorch_allocator;
  }
  const int result = real(values...);
  leave(*thread, spec, result);
  return result;
}

template <const CallSpec& Spec, class Params, class... Values>
[[gnu::always_inline]] inline int call_wrapped(std::size_t wrapper, const char* symbol,
                                               const void* return_address, const Values&... values) {
  constexpr bool kMattersWhenIdle = is_always_watched(Spec.kind) || Spec.kind == CallKind::Allocate;
  void* real = !kMattersWhenIdle && is_idle() ? known_function(wrapper, return_address) : nullptr;
  if (real != nullptr) [[likely]]
    return reinterpret_cast<int (*)(Values...)>(real)(values...);
  return call_recorded<Params>(Spec, wrapper, symbol, return_address, values...);
}

}  // namespace kerntap::interpose::cuda
