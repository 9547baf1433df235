#include "interpose/sources/torch/running_operator.hpp"

#include "interpose/core/cycles.hpp"
#include "interpose/sources/torch/backward_passes.hpp"
#include "interpose/sources/torch/forward_table.hpp"
#include "interpose/sources/torch/module_calls.hpp"

namespace kerntap::interpose::torch {
namespace {

struct Running {
  const RecordFunction* outermost;
  const RecordFunction* backward;  // the engine's outermost wrapper around a node
  // The latest backward node that had a forward operator. It also stands for what follows it and has none,
  // such as AccumulateGrad, which runs as soon as its gradient is ready.
  std::uint64_t forward_key;
  // What this thread last put in the table. Nested operators would repeat it.
  std::uint64_t filed_key;
  const Kept* filed_module;
};
thread_local Running running __attribute__((tls_model("initial-exec"))){};

constinit Undestroyed<ForwardTable> forward_modules;

void file_module(std::uint64_t key) {
  const Kept* open = open_module();
  const bool is_same_key = std::exchange(running.filed_key, key) == key;
  const bool is_same_module = std::exchange(running.filed_module, open) == open;
  // One instance may be made where another was, but not between two operators of one number.
  if (is_same_key ? !is_same_module : open != nullptr)
    forward_modules->set(key, open != nullptr ? *open : Kept());
}

std::unique_ptr<Context> begin(const RecordFunction& call) {
  if (call.schema() != nullptr) {
    if (running.outermost == nullptr) running.outermost = &call;
  } else if (call.name().starts_with(kNodeWrapperPrefix)) {
    if (running.backward == nullptr) running.backward = &call;
    before_backward_node(cycles::content().python_stacks());
  }
  if (call.sequence() < 0) return nullptr;
  if (call.scope() == kBackwardScope) {
    running.forward_key = ForwardTable::key_of(call);
  } else {
    file_module(ForwardTable::key_of(call));
  }
  return nullptr;
}

void end(const RecordFunction& call, Context* /*context*/) {
  if (running.outermost == &call) running.outermost = nullptr;
  if (running.backward == &call) running.backward = nullptr;
}

}  // namespace

Callback running_operator_callback() {
  if (!library.fields_known) return {};
  Callback callback{.start = begin, .end = end};
  callback.scopes[kFunctionScope] = callback.scopes[kBackwardScope] = true;
  return callback;
}

std::string_view outermost_operator() {
  return running.outermost != nullptr ? string_at(running.outermost->schema()) : std::string_view();
}

Kept running_module() {
  if (const Kept* open = open_module()) return *open;
  return running.backward != nullptr ? forward_modules->get(running.forward_key) : Kept();
}

void abandon_running_operators() { forward_modules.abandon(); }

}  // namespace kerntap::interpose::torch
