#include "interpose/sources/torch/optimizer_steps.hpp"

#include <array>
#include <atomic>
#include <climits>

#include "interpose/core/cycles.hpp"
#include "interpose/host/spare_memory.hpp"
#include "interpose/sources/python/frames.hpp"
#include "interpose/sources/torch/optimizer_rounds.hpp"
#include "interpose/writer/hash.hpp"

namespace kerntap::interpose::torch {
namespace {

using python::api;
using python::Object;
using python::Ref;

std::atomic<bool> counting;
thread_local int open_steps __attribute__((tls_model("initial-exec"))) = 0;
// Set by the hook, which runs inside a step's range, for the end of that range.
thread_local bool round_goes_on __attribute__((tls_model("initial-exec"))) = false;
constinit OptimizerRounds rounds;  // under the GIL

// Dynamo traces through optimizer hooks. One that called native code would break the graph, which is an
// error under `fullgraph`. This one only stores an attribute, which compiled code repeats; the store frees
// the capsule that was there, and its destructor is the native call. cloudpickle copies the global hooks
// along with an optimizer's class, and a capsule cannot be copied.
constexpr const char* kHookSource = R"(
class KerntapStepHook:
    def __call__(self, optimizer, args, kwargs):
        self.tripwire = None
    def __reduce__(self):
        return type(self), ()
hook = KerntapStepHook()
)";
constexpr int kFileInput = 257;  // Py_file_input
Object* hook = nullptr;
std::atomic<bool> is_hooked;
void (*after_hooking)() = nullptr;

// Every `step` of a class and of its bases runs inside one frame of the same wrapper.
bool is_in_nested_step() {
  int wrappers = 0;
  const Borrowed<std::array<char, PATH_MAX>> storage;
  if (!storage) return false;
  auto& buffer = *storage;
  for (auto frame = python::Frame::top(); frame; frame = frame.previous()) {
    if (frame.is_shim() || !frame.code().is_valid()) continue;
    if (python::encode(frame.code().name(), buffer) == "wrapper" &&
        python::encode(frame.code().file(), buffer).ends_with("/torch/optim/optimizer.py")) {
      ++wrappers;
    }
  }
  return wrappers > 1;
}

// An optimizer is known by its first and last parameters, so one that replaces another counts as the same. 0
// if it is not known, as when compiled code stands in for the hook.
std::uint64_t stepping_optimizer() {
  const python::Frame top = python::Frame::top();
  if (!top || top.is_shim() || !top.code().is_valid() || top.argument(0) != hook) return 0;
  const Ref groups = Ref::borrow(top.argument(1)).attribute("param_groups");
  const Ref first = groups.at(0).item("params").at(0);
  const Ref last_ones = groups.at(groups.size() - 1).item("params");
  const Ref last = last_ones.at(last_ones.size() - 1);
  if (!first && !last) return 0;
  return mix(reinterpret_cast<std::uintptr_t>(first.get()), reinterpret_cast<std::uintptr_t>(last.get())) | 1;
}

void set_tripwire();

void on_tripwire(Object* /*capsule*/) {
  const python::SavedErrorState saved_errors;
  set_tripwire();
  if (open_steps > 1 || is_in_nested_step()) return;
  const std::uint64_t optimizer = stepping_optimizer();
  const bool goes_on = optimizer != 0 && !rounds.is_ended_by(optimizer);
  if (open_steps != 0) {
    round_goes_on = goes_on;
  } else if (counting && !goes_on) {
    cycles::step_ended();
  }
}

void set_tripwire() {
  Ref::borrow(hook).set_attribute("tripwire", Ref(api.PyCapsule_New(&hook, nullptr, on_tripwire)));
}

bool install_hook() {
  const Ref add =
      python::loaded_module("torch.optim.optimizer").attribute("register_optimizer_step_post_hook");
  const Ref names(api.PyDict_New());
  if (!add || !names ||
      !Ref(api.PyRun_StringFlags(kHookSource, kFileInput, names.get(), names.get(), nullptr))) {
    return false;
  }
  hook = names.item("hook").release();
  set_tripwire();
  if (!add(Ref::borrow(hook))) return false;
  is_hooked = true;
  after_hooking();
  return true;
}

Object* after_import(Object* /*self*/, Object* /*arguments*/) {
  const python::SavedErrorState saved_errors;
  install_hook();
  return python::none().release();
}

}  // namespace

void count_optimizer_steps(bool wanted) { counting = wanted; }

bool optimizers_are_hooked() { return is_hooked; }

void enter_optimizer_step() { ++open_steps; }

void leave_optimizer_step() {
  // A cycle may have opened inside an outer step, whose range was not seen and which the hook will count.
  if (--open_steps != 0 || std::exchange(round_goes_on, false)) return;
  if (counting && !(is_hooked && is_in_nested_step())) cycles::step_ended();
}

// The hook goes in once and stays: adding it later would make Dynamo compile the step again.
void hook_optimizers(void (*on_hooked)()) {
  after_hooking = on_hooked;
  const python::SavedErrorState saved_errors;
  if (install_hook()) return;
  // The import system drops its lock for a module when that import ends.
  static constexpr python::Method kAfterImport{"kerntap_after_import", after_import};
  const Ref lock = python::loaded_module("_frozen_importlib").attribute("_module_locks").item("torch")();
  if (lock && !lock.is_none())
    Ref(api.PyWeakref_NewRef(lock.get(), python::function(kAfterImport).get())).release();
}

}  // namespace kerntap::interpose::torch
