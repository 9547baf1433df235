// What recent forward operators leave for their backward nodes, which run later and on another thread.
#pragma once

#include <mutex>

#include "interpose/sources/torch/objects.hpp"
#include "interpose/writer/kept.hpp"

namespace kerntap::interpose::torch {

class ForwardTable {
 public:
  // The same for an operator and its node. One thread's consecutive operators get consecutive slots.
  static std::uint64_t key_of(const RecordFunction& call) {
    const std::uint64_t thread = call.scope() == kBackwardScope ? call.forward_thread() : call.thread();
    return mix(thread, 0) + static_cast<std::uint64_t>(call.sequence());
  }

  void set(std::uint64_t key, Kept value) {
    const std::lock_guard lock(mutex_);
    slots_[key % slots_.size()] = {key, std::move(value)};
  }

  // Empty if a later operator has taken its place.
  Kept get(std::uint64_t key) {
    const std::lock_guard lock(mutex_);
    const Slot& slot = slots_[key % slots_.size()];
    return slot.key == key ? slot.value : Kept();
  }

 private:
  struct Slot {
    std::uint64_t key = 0;
    Kept value;
  };

  std::mutex mutex_;
  std::array<Slot, 32768> slots_{};
};

}  // namespace kerntap::interpose::torch
