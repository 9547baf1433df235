// Finds the function that a caller would have reached without kerntap.
//
// RTLD_NEXT is not enough: it misses a runtime that a plugin loaded privately, and one process can hold
// several runtimes. So the answer is kept for each calling module.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace kerntap::interpose::cuda {

constexpr std::size_t kMaxWrappers = 160;

struct Caller {
  std::atomic<std::uintptr_t> begin;
  std::atomic<std::uintptr_t> size;      // 0 once the module is unloaded
  std::atomic<std::uint64_t> name_hash;  // 0 while the entry is free for another module
  std::atomic<bool> is_pytorch_allocator;
  Caller* older;
  std::array<std::atomic<void*>, kMaxWrappers> functions;
};

// The list only grows.
inline std::atomic<Caller*> newest_caller{nullptr};

[[gnu::always_inline]] inline Caller* caller_at(std::uintptr_t address) {
  Caller* caller = newest_caller.load(std::memory_order_acquire);
  while (caller != nullptr && address - caller->begin.load(std::memory_order_relaxed) >=
                                  caller->size.load(std::memory_order_acquire))
    caller = caller->older;
  return caller;
}

void* resolve(std::size_t wrapper, const char* name, const void* return_address);

// Another module may be loaded where an unloaded one was, and may use another runtime.
void forget_unloaded_callers();

// Null until `resolve` has run for this wrapper and this caller's module.
[[gnu::always_inline]] inline void* known_function(std::size_t wrapper, const void* return_address) {
  const Caller* caller = caller_at(reinterpret_cast<std::uintptr_t>(return_address));
  return caller != nullptr ? caller->functions[wrapper].load(std::memory_order_acquire) : nullptr;
}

// Null if no loaded library has `name`.
inline void* real_function(std::size_t wrapper, const char* name, const void* return_address) {
  void* function = known_function(wrapper, return_address);
  return function != nullptr ? function : resolve(wrapper, name, return_address);
}

}  // namespace kerntap::interpose::cuda
