// The simulated devices. Nothing executes: queueing an operation settles its start and end on the real
// clock, and waiting for it is sleeping until then.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "api.hpp"

namespace simgpu {

struct Function {
  std::string name;
  std::uint64_t fixed_ns = 0;  // 0: by the size of the launch
  std::atomic<bool> loaded{false};
};

struct Operation {
  Work work;
  std::function<void()> effect{};  // what it does to memory; runs when it is queued
  std::uint64_t duration = 0;
};

// Nodes run one after another in the order they were added, whatever their dependencies.
struct Graph {
  Graph();
  Operation& add(const Operation& node);  // gives it an id

  std::uint32_t id;
  std::deque<Operation> nodes;
  bool invalidated = false;
};

struct Stream {
  Context* context = nullptr;
  std::uint32_t id = 0;
  unsigned flags = 0;
  int priority = 0;
  bool destroyed = false;
  std::uint64_t busy_until = 0;
  std::deque<std::uint64_t> queue;  // the ends of unfinished operations
  Graph* capture = nullptr;

  [[nodiscard]] Place place() const;
};

struct Context {
  explicit Context(std::uint32_t ordinal);
  std::uint32_t device;
  std::uint32_t id;
  Stream legacy;
  std::uint64_t busy_until = 0;
  std::uint64_t blocking_streams_busy_until = 0;
  std::vector<Stream*> capturing;
};

// Guards every stream, context, event and graph. Never held during a call into the tool.
std::mutex& machine_mutex();

Context& current_context();
Stream& new_stream(Context& context, unsigned flags, int priority);
Stream& resolve(CUstream handle);

// Resource callbacks. Call these with the machine unlocked.
void announce_creation(Context& context);
void announce(CUpti_CallbackIdResource event, Context& context);
void announce_creation(Graph& graph);
void announce_creation(Graph& graph, Operation& node);

// Queues an operation, or adds it to the stream's capture. Returns when it will have ended.
std::uint64_t enqueue(Stream& stream, const Operation& operation);

// Fails, and invalidates the captures, if the context has any under way.
void require_no_capture(Context& context);

Memory memory_at(const void* pointer);

// A kernel computes nothing, so its results would be whatever a caching allocator's block held before.
// With SIMGPU_KERNELS_CLEAR it zeroes all that was written. Call the second with the machine locked.
void note_written(const Memory& memory, char* start, std::size_t size);
void clear_written_memory();

Operation kernel_operation(CUfunction function, std::array<unsigned, 3> grid, std::array<unsigned, 3> block,
                           unsigned shared_memory);
template <class Launch>
Operation kernel_of(CUfunction function, const Launch& p) {
  return kernel_operation(function, {p.gridDimX, p.gridDimY, p.gridDimZ},
                          {p.blockDimX, p.blockDimY, p.blockDimZ}, p.sharedMemBytes);
}

Operation host_operation(std::function<void()> function);
Operation copy_operation(const CUDA_MEMCPY3D& copy);
Operation set_operation(const CUDA_MEMSET_NODE_PARAMS& set);

struct Array {
  std::vector<char> data;
  CUDA_ARRAY3D_DESCRIPTOR descriptor;
  std::size_t pitch;
};

}  // namespace simgpu
