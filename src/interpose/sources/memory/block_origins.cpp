#include "interpose/sources/memory/block_origins.hpp"

#include "interpose/core/cycles.hpp"
#include "interpose/sources/python/python_stack.hpp"
#include "interpose/sources/torch/running_operator.hpp"
#include "interpose/stacks/native_stack.hpp"

namespace kerntap::interpose::memory {

void Origin::define_in(Stream& stream) {
  if (ids_stamp == stream.stamp()) return;
  ids_stamp = stream.stamp();
  const auto id_of = [&](const Kept& kept) {
    const wire::Id id = kept.define_in(stream);
    if (kept && id == 0) ids_stamp = {};
    return id;
  };
  stack = {id_of(native_stack), id_of(python_stack)};
  operator_id = id_of(operator_name);
  module_id = id_of(module_description);
}

Place::Place(ThreadState& thread, wire::Allocator allocator)
    : module_description_(torch::running_module()), operator_name_(torch::outermost_operator()) {
  const wire::Content content = cycles::content();
  if (content.python_stacks()) python_hash_ = python::hash_stack();
  // As with operators, PyTorch's own native frames are not worth their cost.
  if (content.native_stacks() && (allocator != wire::Allocator::PyTorch || python_hash_ == 0))
    native_stack_ = stacks::keep_native_stack(thread);
}

Origin* Origins::hold(const Place& place) {
  const auto hash_of = [](const Kept& kept) { return kept ? kept.hash() : 0; };
  const std::uint64_t hash = mix(mix(place.python_hash_, hash_of(place.native_stack_)),
                                 mix(hash_text(place.operator_name_), hash_of(place.module_description_)));
  auto& [newer, older] = recent_[hash % recent_.size()];
  if (older != nullptr && older->hash == hash) std::swap(newer, older);
  if (newer == nullptr || newer->hash != hash) {
    const SystemCallGuard system_calls;
    auto* origin = new Origin;
    if (origin == nullptr) return nullptr;
    origin->hash = hash;
    origin->holders = 1;
    origin->native_stack = place.native_stack_;
    if (place.python_hash_ != 0) origin->python_stack = python::keep_stack();
    if (!place.operator_name_.empty()) origin->operator_name = Kept::text(place.operator_name_);
    origin->module_description = place.module_description_;
    release(std::exchange(older, std::exchange(newer, origin)));
  }
  ++newer->holders;
  return newer;
}

void Origins::release(Origin* origin) {
  if (origin != nullptr && --origin->holders == 0) delete origin;
}

}  // namespace kerntap::interpose::memory
