// What PyTorch's allocators report to its profiler.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kerntap::interpose::torch {

// c10::Device.
struct Device {
  std::int8_t type;
  std::int8_t index;
};

// Call once libtorch is loaded.
void guard_cpu_allocator_against_forks();

// At exit, before the CPU allocator's table of sizes is destroyed.
void stop_memory_reports();

// The CPU allocator asks this before it keeps the table that a report needs.
bool wants_memory_reports();

// `bytes` is negative for a release.
void on_memory(const void* address, std::int64_t bytes, std::size_t allocated, std::size_t reserved,
               Device device);
void on_out_of_memory(std::int64_t bytes, std::size_t allocated, std::size_t reserved, Device device);

}  // namespace kerntap::interpose::torch
