// Tells which optimizer steps end an iteration, when an iteration has several optimizers.
#pragma once

#include <array>
#include <cstdint>

namespace kerntap::interpose::torch {

// The last optimizer of a round ends it. That cannot be known in the first round, which the first optimizer
// ends: the new ones that follow it are taken for the rest of that round. Later on, an optimizer takes over
// if it is new, or if it steps twice while the last one does not.
class OptimizerRounds {
 public:
  // `optimizer` is not 0.
  bool is_ended_by(std::uint64_t optimizer) {
    Seen& seen = place_of(optimizer);
    const bool is_new = seen.optimizer == 0;
    if (is_new && is_first_round_) {
      seen = {last_ = optimizer, round_ - 1};
      return false;
    }
    const bool ends = is_new || optimizer == last_ || seen.round == round_;
    seen = {optimizer, round_};
    is_first_round_ = is_new;
    if (!ends) return false;
    last_ = optimizer;
    ++round_;
    return true;
  }

 private:
  struct Seen {
    std::uint64_t optimizer;
    std::uint64_t round;
  };

  // A program that keeps making optimizers makes this start afresh now and then.
  Seen& place_of(std::uint64_t optimizer) {
    std::size_t slot = optimizer % seen_.size();
    while (seen_[slot].optimizer != 0 && seen_[slot].optimizer != optimizer) slot = (slot + 1) % seen_.size();
    if (seen_[slot].optimizer != 0 || ++count_ <= seen_.size() / 2) return seen_[slot];
    seen_.fill({});
    count_ = 1;
    is_first_round_ = false;
    return seen_[optimizer % seen_.size()];
  }

  std::array<Seen, 8192> seen_{};
  std::size_t count_ = 0;
  std::uint64_t last_ = 0;
  std::uint64_t round_ = 0;
  bool is_first_round_ = false;
};

}  // namespace kerntap::interpose::torch
