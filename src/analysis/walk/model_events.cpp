// How a Timeline takes in module calls, operators' inputs and memory events.
#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {

TextId Timeline::shapes_id(const trace::Event& event) {
  const trace::List* dims = or_empty(event.details.inputs).dims;
  std::string shapes = dims != nullptr ? dims->json : "";
  std::erase_if(shapes, [](char c) { return c <= ' '; });
  return texts_.id(shapes);
}

std::uint32_t Timeline::place_in_model(const trace::Event& event, const HostSpan& span) {
  const Meaning& meaning = meanings_[span.name];
  if (span.category == trace::Category::PythonFunction)
    return meaning.module_call ? modules_.call(event.name, event.details.module) : 0;
  if (span.category != trace::Category::Operator) return 0;
  const auto cost = cost_of(meaning.formula, or_empty(event.details.inputs));
  return cost ? costs_.index({span.name, shapes_id(event), *cost}) + 1 : 0;
}

void Timeline::add_memory(const trace::Event& event) {
  constexpr std::int64_t kMostBytes = std::int64_t{1} << 60;
  constexpr std::int64_t kMostDevices = 1 << 16;
  const trace::Memory& memory = or_empty(event.details.memory);
  const bool has_failed = event.name == trace::kOutOfMemoryName;
  if (memory.allocator == trace::allocator::kPyTorchCache || (!memory.total_allocated && !has_failed)) return;
  const auto total = [&](const trace::Integer& bytes) {
    return bytes ? std::clamp<std::int64_t>(*bytes, 0, kMostBytes) : MemoryChange::kUnknown;
  };
  const std::int64_t device = std::clamp<std::int64_t>(memory.device.value_or(0), 0, kMostDevices);
  const MemoryChange change{
      .time = event.start_ns,
      .bytes = std::clamp(memory.bytes.value_or(0), -kMostBytes, kMostBytes),
      .address = memory.address.value_or(0),
      .allocated = total(memory.total_allocated),
      .reserved = total(memory.total_reserved),
      .device = memory.device_type.value_or(0) == 0 ? MemoryChange::kHost : static_cast<std::int32_t>(device),
      .row = rows_.index({event.pid, event.moved_from.value_or(event.tid)}),
      .source = texts_.id(event.source),
      .frame = event.frame,
      .instance = modules_.instance(or_empty(event.details.module)),
      .operator_name = texts_.id(memory.operator_name.value_or("")),
      .allocator = memory.allocator == trace::allocator::kCuda ? MemoryChange::Allocator::Cuda
                                                               : MemoryChange::Allocator::PyTorch,
      .began_earlier = event.began_earlier,
      .has_failed = has_failed};
  if (change.row >= row_facts_.size()) row_facts_.resize(change.row + 1);
  has_memory_ = true;
  process_->blocks.add(change);
}

}  // namespace kerntap::analysis
