#include "interpose/sources/torch/memory.hpp"

#include <pthread.h>

#include "interpose/sources/torch/objects.hpp"
#include "interpose/writer/arguments.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::torch {
namespace {

std::atomic<bool> recording;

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

void record_memory(bool wanted) { recording = wanted; }

bool wants_memory_reports() { return recording.load(std::memory_order_relaxed); }

void on_memory(const void* address, std::int64_t bytes, std::size_t allocated, std::size_t reserved,
               Device device) {
  if (!wants_memory_reports()) return;
  if (Recorder recorder; recorder) {
    recorder->write(wire::Memory{{},
                                 device.index,
                                 recorder->now(),
                                 reinterpret_cast<std::uintptr_t>(address),
                                 bytes,
                                 allocated,
                                 reserved},
                    device.type);
  }
}

void on_out_of_memory(std::int64_t bytes, std::size_t allocated, std::size_t reserved, Device device) {
  if (!wants_memory_reports()) return;
  if (Recorder recorder; recorder) {
    Arguments<> arguments;
    arguments.add(wire::argument::kRequestedBytes, bytes)
        .add(wire::argument::kTotalAllocated, allocated)
        .add(wire::argument::kTotalReserved, reserved);
    arguments.add(wire::argument::kDeviceType, +device.type).add(wire::argument::kDeviceId, +device.index);
    recorder.begin(wire::Span::Mark, recorder->text("[OutOfMemory]"), recorder->arguments(arguments.bytes()));
  }
}

}  // namespace kerntap::interpose::torch
