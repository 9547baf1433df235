#include "interpose/sources/torch/allocator_reports.hpp"

#include <pthread.h>

#include "interpose/sources/memory/live_blocks.hpp"
#include "interpose/sources/torch/objects.hpp"

namespace kerntap::interpose::torch {
namespace {

std::atomic<bool> stopped;

memory::Pool pool_of(Device device) {
  return {wire::Allocator::PyTorch, static_cast<std::uint8_t>(device.type), device.index};
}

// c10::ProfiledCPUMemoryReporter.
struct CpuReporter {
  pthread_mutex_t mutex;
  Map sizes;
};
CpuReporter* cpu_reporter = nullptr;

}  // namespace

// While reports are wanted, every thread takes the reporter's lock for each block. A DataLoader worker that
// was forked at such a moment would wait for it for ever.
void guard_cpu_allocator_against_forks() {
  CpuReporter* (*get_reporter)() = nullptr;
  if (!find_symbol(library.handle, "_ZN3c1025profiledCPUMemoryReporterEv", get_reporter)) return;
  cpu_reporter = get_reporter();
  if (cpu_reporter->sizes.has_allocated_buckets()) return;  // or is not where it should be
  const auto unlock = [] { pthread_mutex_unlock(&cpu_reporter->mutex); };
  pthread_atfork([] { pthread_mutex_lock(&cpu_reporter->mutex); }, unlock, unlock);
}

void stop_memory_reports() { stopped = true; }

bool wants_memory_reports() { return memory::is_followed() && !stopped.load(std::memory_order_relaxed); }

void on_memory(const void* address, std::int64_t bytes, std::size_t allocated, std::size_t reserved,
               Device device) {
  if (!wants_memory_reports()) return;
  if (bytes >= 0) {
    memory::on_allocation(pool_of(device), address, bytes, {allocated, reserved});
  } else {
    memory::on_pytorch_release(pool_of(device), address, -bytes, {allocated, reserved});
  }
}

void on_out_of_memory(std::int64_t bytes, std::size_t allocated, std::size_t reserved, Device device) {
  if (wants_memory_reports()) memory::on_out_of_memory(pool_of(device), bytes, {allocated, reserved});
}

}  // namespace kerntap::interpose::torch
