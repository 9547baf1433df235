#include "interpose/sources/torch/backward_passes.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <mutex>

#include "interpose/core/cycles.hpp"
#include "interpose/host/foreign.hpp"
#include "interpose/sources/memory/live_blocks.hpp"
#include "interpose/sources/python/frames.hpp"
#include "interpose/sources/python/interpreter.hpp"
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
  if (memory::is_followed() && cycles::content().python_stacks()) return python::keep_stack();
  const Recorder recorder(Recorder::Purpose::Detail);
  return recorder && recorder.thread().content.python_stacks() ? python::keep_stack() : Kept();
}

void follow_backward_pass() {
  static thread_local int followed __attribute__((tls_model("initial-exec"))) = -1;
  if (current_task_member == nullptr) return;
  const int id = current_task_id();
  if (std::exchange(followed, id) == id && python::has_inheritance()) return;
  python::inherit_stack(caller_of(reinterpret_cast<std::uintptr_t>(current_task_member())));
}

// The engine names its thread for each device. Those for deeply nested passes are unnamed, but run no Python.
bool looks_like_autograd_worker() {
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  return std::string_view(name.data()).starts_with("pt_autograd") ||
         (python::frames_are_readable() && !python::Frame::top());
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

void before_backward_node(bool wants_stacks) {
  enum class Role : std::uint8_t { Unknown, Caller, Worker };
  static thread_local Role role __attribute__((tls_model("initial-exec"))) = Role::Unknown;
  if (role == Role::Unknown) {
    role = looks_like_autograd_worker() ? Role::Worker : Role::Caller;
    if (role == Role::Worker) become_autograd_worker();
  }
  if (role == Role::Worker && wants_stacks) follow_backward_pass();
}

void abandon_backward_passes() { passes.abandon(); }

}  // namespace kerntap::interpose::torch
