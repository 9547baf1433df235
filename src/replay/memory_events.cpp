#include "replay/memory_events.hpp"

namespace kerntap::replay {

using wire::Allocator;

MemoryEvents::PoolKey MemoryEvents::pool_of(const wire::Memory& record) {
  return {record.allocator, record.header.variant, record.device};
}

MemoryEvents::Resolved MemoryEvents::resolve(const wire::Memory& record, const Definitions& defined) {
  return {record,
          trace_.stacks.site(defined.get(record.stack.native, wire::Definition::NativeStack).get(),
                             defined.get(record.stack.python, wire::Definition::PythonStack).get()),
          defined.text(record.operator_name), defined.arguments(record.module)};
}

void MemoryEvents::add_change(const wire::Memory& record, const Definitions& defined, std::uint32_t tid,
                              std::int64_t time_ns) {
  if (time_ns >= cycle_.window_start_ns) {
    write(resolve(record, defined), tid, time_ns, false);
  } else if (record.has_failed == 0) {
    keep_if_latest(record, defined);
  }
}

// Lists come in the order of their segments. The first counts even if the window should have begun earlier.
void MemoryEvents::add_live_block(const wire::Memory& record, const Definitions& defined) {
  if (!listed_at_ || cycle_.clock.ns(record.time) < cycle_.window_start_ns) listed_at_ = record.time;
  if (record.time == *listed_at_ && record.bytes > 0) keep_if_latest(record, defined);
}

void MemoryEvents::keep_if_latest(const wire::Memory& record, const Definitions& defined) {
  if (wire::Memory& latest = latest_in_pool_[pool_of(record)]; latest.time <= record.time) latest = record;
  Resolved& block = earlier_[{pool_of(record), record.address}];
  if (block.record.time <= record.time) block = resolve(record, defined);
}

void MemoryEvents::finish() {
  if (!listed_at_) return;
  const std::int64_t start_ns = std::max(cycle_.clock.ns(*listed_at_), cycle_.window_start_ns);
  for (auto& [key, block] : earlier_) {
    if (block.record.bytes <= 0 || block.record.time < *listed_at_) continue;
    const wire::Memory& latest = latest_in_pool_[key.first];
    block.record.total_allocated = latest.total_allocated;
    block.record.total_reserved = latest.total_reserved;
    write(block, trace_.pid, start_ns, true);
  }
}

void MemoryEvents::write(const Resolved& block, std::int64_t tid, std::int64_t time_ns, bool began_earlier) {
  const wire::Memory& record = block.record;
  trace::Memory memory{.bytes = record.bytes,
                       .device_type = record.header.variant,
                       .device = record.device,
                       .allocator = trace::allocator::kPyTorchCache};
  if (record.has_failed == 0) memory.address = static_cast<std::int64_t>(record.address);
  if (record.allocator == Allocator::PyTorch || record.allocator == Allocator::Cuda) {
    memory.total_allocated = static_cast<std::int64_t>(record.total_allocated);
    memory.allocator = trace::allocator::kCuda;
  }
  if (record.allocator == Allocator::PyTorch) {
    memory.total_reserved = static_cast<std::int64_t>(record.total_reserved);
    memory.allocator = trace::allocator::kPyTorch;
  }
  if (block.operator_name) memory.operator_name = text_of(block.operator_name);
  trace_.sink.event({.category = trace::Category::HostInstant,
                     .instant = true,
                     .began_earlier = began_earlier,
                     .name = record.has_failed != 0 ? trace::kOutOfMemoryName : trace::kMemoryEventName,
                     .pid = trace_.pid,
                     .tid = tid,
                     .start_ns = time_ns,
                     .frame = block.site.frame,
                     .source = trace_.stacks.source(block.site.source),
                     .details = {.memory = &memory, .module = module_in(block.module_description)}});
}

}  // namespace kerntap::replay
