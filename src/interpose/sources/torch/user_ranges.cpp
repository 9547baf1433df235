#include "interpose/sources/torch/user_ranges.hpp"

#include "interpose/core/cycles.hpp"
#include "interpose/sources/python/python_stack.hpp"
#include "interpose/sources/torch/gloo.hpp"
#include "interpose/sources/torch/optimizer_steps.hpp"
#include "interpose/sources/torch/shapes.hpp"
#include "interpose/writer/notes.hpp"

namespace kerntap::interpose::torch {
namespace {

// Ranges can cross each other and end on another thread, so each carries its own state. It lives in a
// fixed pool, to which PyTorch's `delete` returns it.
struct Range final : Context {
  static void* operator new(std::size_t size) noexcept;
  static void operator delete(void* range);

  wire::Token token = 0;
  std::uint8_t duties = 0;
  bool is_optimizer_step = false;
};

struct Slot {
  alignas(Range) std::array<char, sizeof(Range)> range;
  std::atomic<bool> taken;
};
std::array<Slot, 16384> slots;

void* Range::operator new(std::size_t /*size*/) noexcept {
  static thread_local std::size_t latest __attribute__((tls_model("initial-exec"))) = 0;
  for (std::size_t tried = 0; tried < slots.size(); ++tried, latest = (latest + 1) % slots.size()) {
    std::atomic<bool>& taken = slots[latest].taken;
    if (!taken.load(std::memory_order_relaxed) && !taken.exchange(true, std::memory_order_acquire)) {
      return &slots[latest];
    }
  }
  return nullptr;
}

void Range::operator delete(void* range) {
  static_cast<Slot*>(range)->taken.store(false, std::memory_order_release);
}

std::unique_ptr<Range> new_range() {
  std::unique_ptr<Range> range(new Range);
  if (range != nullptr) return range;
  notes::add("16,384 of PyTorch's ranges are open at once; further ones are dropped");
  count_dropped();
  return nullptr;
}

// 0 outside a cycle.
wire::Token begin_span(const RecordFunction& call, wire::Span span) {
  Recorder recorder;
  if (!recorder) return 0;
  const wire::Content& content = recorder.thread().content;
  const wire::Id stack = content.python_stacks() ? python::capture_stack(recorder) : wire::Id{};
  return recorder.begin(span, recorder->text(call.name()),
                        content.shapes && library.inputs_known ? define_shapes(recorder, call) : 0,
                        {.python = stack}, shared_token());
}

std::unique_ptr<Context> begin_range(const RecordFunction& call) {
  std::unique_ptr<Range> range = new_range();
  if (range == nullptr) return nullptr;
  const std::string_view name = call.name();
  range->is_optimizer_step = name.starts_with("Optimizer.step#");
  if (range->is_optimizer_step) enter_optimizer_step();
  range->duties = cycles::duties_of(name);
  if (range->duties != 0) cycles::range_opening(range->duties);

  range->token = begin_span(call, library.is_async(&call) ? wire::Span::DetachedRange : wire::Span::Range);
  if (range->token != 0 && name.starts_with(kGlooPrefix)) describe_gloo_collective(call, range->token);
  return range;
}

std::unique_ptr<Context> begin_script_function(const RecordFunction& call) {
  std::unique_ptr<Range> range = new_range();
  if (range != nullptr) range->token = begin_span(call, wire::Span::Operator);
  return range;
}

void end_range(const RecordFunction& /*call*/, Context* context) {
  const auto* range = static_cast<const Range*>(context);
  if (range == nullptr) return;
  if (range->token != 0) end_span(range->token);
  if (range->duties != 0) cycles::range_closed(range->duties);
  if (range->is_optimizer_step) leave_optimizer_step();
}

}  // namespace

Callback range_callback() {
  // A collective's inputs give its size, and the few that other ranges have cost little.
  Callback callback{.start = begin_range, .end = end_range, .needs_inputs = true};
  callback.scopes[kUserScope] = true;
  return callback;
}

Callback script_function_callback(const wire::Content& content) {
  Callback callback{.start = begin_script_function, .end = end_range, .needs_inputs = content.shapes};
  callback.scopes[kScriptScope] = true;
  return callback;
}

}  // namespace kerntap::interpose::torch
