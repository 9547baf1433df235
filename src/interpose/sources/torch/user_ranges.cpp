#include "interpose/sources/torch/user_ranges.hpp"

#include "interpose/core/cycles.hpp"
#include "interpose/host/manners.hpp"
#include "interpose/sources/python/python_stack.hpp"
#include "interpose/sources/torch/gloo.hpp"
#include "interpose/sources/torch/optimizer_steps.hpp"
#include "interpose/sources/torch/shapes.hpp"

namespace kerntap::interpose::torch {
namespace {

// Ranges can cross each other and end on another thread, so each carries its own state. PyTorch deletes it,
// which may be long after the end.
struct Range final : Context, OnHeap {
  wire::Token token = 0;
  std::uint8_t duties = 0;
  bool is_optimizer_step = false;
};

std::unique_ptr<Range> new_range() {
  std::unique_ptr<Range> range(new Range);
  if (range == nullptr) count_dropped();
  return range;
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
