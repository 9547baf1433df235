#include "interpose/sources/memory/block_origins.hpp"

#include "interpose/core/cycles.hpp"
#include "interpose/sources/python/python_stack.hpp"
#include "interpose/sources/torch/running_operator.hpp"
#include "interpose/stacks/native_stack.hpp"

namespace kerntap::interpose::memory {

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
    auto* origin = new Origin{{},
                              hash,
                              1,
                              place.native_stack_,
                              place.python_hash_ != 0 ? python::keep_stack() : Kept(),
                              place.operator_name_.empty() ? Kept() : Kept::text(place.operator_name_),
                              place.module_description_};
    if (origin == nullptr) return nullptr;
    release(std::exchange(older, std::exchange(newer, origin)));
  }
  ++newer->holders;
  return newer;
}

void Origins::release(Origin* origin) {
  if (origin != nullptr && --origin->holders == 0) delete origin;
}

}  // namespace kerntap::interpose::memory
