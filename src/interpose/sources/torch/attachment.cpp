#include "interpose/sources/torch/attachment.hpp"

#include <cstdlib>
#include <utility>

#include "interpose/core/cycles.hpp"
#include "interpose/core/session.hpp"
#include "interpose/host/manners.hpp"
#include "interpose/sources/python/interpreter.hpp"
#include "interpose/sources/python/saved_stacks.hpp"
#include "interpose/sources/torch/collective_metadata.hpp"
#include "interpose/sources/torch/memory.hpp"
#include "interpose/sources/torch/operators.hpp"
#include "interpose/sources/torch/optimizer_steps.hpp"
#include "interpose/sources/torch/user_ranges.hpp"

namespace kerntap::interpose::torch {
namespace {

class Registration {
 public:
  // An empty callback stands for none.
  void set(const Callback& wanted) {
    if (wanted == current_) return;
    if (current_.start != nullptr) library.remove_callback(handle_);
    current_ = wanted;
    if (current_.start != nullptr) handle_ = library.add_global_callback(current_);
  }

 private:
  Callback current_;
  CallbackHandle handle_ = 0;
};

class TorchSource final : public cycles::Source {
 public:
  void update(const cycles::Needs& needs) override {
    count_optimizer_steps(needs.optimizer_steps);
    record_memory(needs.recording && needs.content.memory);
    updating_ = true;
    if (!exiting_) {
      operators_.set(needs.recording ? operator_callback(needs.content) : Callback());
      script_functions_.set(needs.recording ? script_function_callback(needs.content) : Callback());
      const bool counts_by_range = needs.optimizer_steps && !optimizers_are_hooked();
      ranges_.set(needs.recording || needs.range_names || counts_by_range ? range_callback() : Callback());
    }
    updating_ = false;
  }

  void after_fork() override {
    updating_ = false;
    forked = true;
    python::unlock_saved_stacks_after_fork();
  }

  // The last cycle ends after libtorch's static objects, its list of callbacks among them, are destroyed.
  void before_exit() {
    exiting_ = true;
    wait_for(wire::kSecond, [this] { return !updating_; });
  }

  std::atomic<bool> forked{false};

 private:
  Registration operators_;
  Registration script_functions_;
  Registration ranges_;
  std::atomic<bool> updating_{false};
  std::atomic<bool> exiting_{false};
};
constinit TorchSource source;

std::atomic<bool> library_is_claimed;
std::atomic<bool> library_is_usable;

}  // namespace

void attach() {
  if (!library_is_claimed.exchange(true)) {
    const Found found = load_library();
    if (found == Found::Nothing) library_is_claimed = false;
    if (found != Found::Usable) return;
    load_collectives();
    guard_cpu_allocator_against_forks();
    // The probe has built that list, so this handler runs before its destructor.
    std::atexit([] { source.before_exit(); });
    library_is_usable = true;
  }
  if (library_is_usable) cycles::add_source(source);
}

void on_import() {
  const Unnoticed unnoticed;
  if (!session::start()) return;
  python::attach();
  attach();
  static bool steps_are_watched = false;
  if (library_is_usable && python::holds_gil() && !std::exchange(steps_are_watched, true))
    hook_optimizers(attach);
}

void start_if_forked() {
  if (source.forked.load(std::memory_order_relaxed) && source.forked.exchange(false)) session::start();
}

}  // namespace kerntap::interpose::torch
