#include "interpose/sources/torch/backward_passes.hpp"

#include <algorithm>
#include <mutex>

#include "interpose/host/foreign.hpp"
#include "interpose/sources/python/python_stack.hpp"
#include "interpose/sources/torch/libtorch.hpp"

namespace kerntap::interpose::torch {
namespace {

// PyTorch tells a worker only the address of a member of its GraphTask. That member is within this many
// bytes of the start, and the whole is larger, so no two live tasks are closer together.
constexpr std::uintptr_t kTaskBytes = 512;

int (*current_task_id)() = nullptr;
const void* (*current_task_member)() = nullptr;

struct Pass {
  std::uintptr_t task = 0;
  std::uint64_t last_use = 0;
  Kept caller;

  [[nodiscard]] bool holds(std::uintptr_t address) const { return address - task < kTaskBytes; }
};

// Nothing says when a pass ends. It stays until its memory or its place is taken.
struct Passes {
  std::mutex mutex;
  std::array<Pass, 64> recent{};
  std::uint64_t uses = 0;
};
constinit Undestroyed<Passes> passes;

Kept caller_of(std::uintptr_t member) {
  const std::lock_guard lock(passes->mutex);
  for (Pass& pass : passes->recent) {
    if (pass.task == 0 || !pass.holds(member)) continue;
    pass.last_use = ++passes->uses;
    return pass.caller;
  }
  return {};
}

Kept calling_stack() {
  // A pass inside a pass, as checkpointing makes, belongs to the outer one's caller.
  if (Kept inherited = python::inherited_stack()) return inherited;
  const Recorder recorder(Recorder::Purpose::Detail);
  return recorder && recorder.thread().content.python_stacks() ? python::keep_stack() : Kept();
}

}  // namespace

void load_backward_passes() {
  if (find_symbol(library.handle, "_ZN5torch8autograd25get_current_graph_task_idEv", current_task_id))
    find_symbol(library.handle, "_ZN5torch8autograd32get_current_graph_task_exec_infoEv",
                current_task_member);
}

void on_backward_pass(const void* task) {
  if (current_task_member == nullptr) return;
  Pass started{reinterpret_cast<std::uintptr_t>(task), 0, calling_stack()};
  const std::lock_guard lock(passes->mutex);
  for (Pass& pass : passes->recent) {
    if (pass.holds(started.task) || started.holds(pass.task)) pass = {};
  }
  started.last_use = ++passes->uses;
  *std::ranges::min_element(passes->recent, {}, &Pass::last_use) = std::move(started);
}

void follow_backward_pass() {
  static thread_local int followed __attribute__((tls_model("initial-exec"))) = -1;
  if (current_task_member == nullptr) return;
  const int id = current_task_id();
  if (std::exchange(followed, id) == id && python::has_inheritance()) return;
  python::inherit_stack(caller_of(reinterpret_cast<std::uintptr_t>(current_task_member())));
}

void abandon_backward_passes() { passes.abandon(); }

}  // namespace kerntap::interpose::torch
