#include "interpose/sources/nvtx/ranges.hpp"

#include <algorithm>

#include "interpose/core/cycles.hpp"
#include "interpose/sources/python/python_stack.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::nvtx {
namespace {

constexpr int kDutiesShift = 32;  // a started range's id is its duties and its token

[[gnu::always_inline]] inline void record(wire::Span span, wire::Token token, std::string_view name,
                                          wire::Bytes arguments) {
  if (Recorder recorder; recorder) {
    wire::Stack stack;
    if (recorder.thread().content.python_stacks()) stack.python = python::capture_stack(recorder);
    const wire::Id name_id = recorder->text(name);
    recorder.begin(span, name_id, recorder->arguments(arguments), stack, token);
  }
}

std::uint8_t take_up_duties(std::string_view name) {
  const std::uint8_t duties = cycles::duties_of(name);
  if (duties != 0) cycles::range_opening(duties);
  return duties;
}

// Hidden from GCC, which makes a copy that it knows to be short a `rep movs`. That is slow to start.
[[gnu::noipa]] void copy_text(std::string_view text, char* to) { std::ranges::copy(text, to); }

void keep_name(OpenRange& range, std::string_view name) {
  constexpr std::size_t kWord = 8;
  if (name.size() < kWord || name.size() > 2 * kWord) {
    range.length = static_cast<std::uint16_t>(std::min(name.size(), range.name.size()));
    return copy_text(name.substr(0, range.length), range.name.data());
  }
  range.length = static_cast<std::uint16_t>(name.size());
  for (const std::size_t at : {std::size_t{0}, name.size() - kWord})
    std::memcpy(&range.name[at], &name[at], kWord);
}

[[gnu::noinline]] void pop_in_general(ThreadState* thread, const KeptText* domain) {
  if (thread->range_depth > kMaxRangeDepth) {
    --thread->range_depth;
    return;
  }
  // Each domain has a stack of its own; they are interleaved here.
  OpenRange* const bottom = thread->ranges.data();
  OpenRange* const top = bottom + thread->range_depth;
  OpenRange* above = top;
  while (above != bottom && above[-1].domain != domain) --above;
  if (above == bottom) return;

  const wire::Token token = above[-1].token;
  const std::uint8_t duties = above[-1].duties;
  // Still listed, so that a segment which begins with this pop shows the range.
  end_span(token);
  if (above != top) std::copy(above, top, above - 1);
  --thread->range_depth;
  if (duties != 0) cycles::range_closed(duties);
}

}  // namespace

[[gnu::flatten]] void push(const KeptText* domain, std::string_view name, wire::Bytes arguments) {
  ThreadState* thread = thread_state();
  if (thread == nullptr) return;
  if (thread->range_depth >= kMaxRangeDepth) [[unlikely]] {
    ++thread->range_depth;
    return count_dropped();
  }
  const std::uint8_t duties = take_up_duties(name);
  const wire::Token token = thread->new_token();
  record(wire::Span::Range, token, name, arguments);

  // Recording the first event of a forked child replaces the thread's state.
  thread = thread_state();
  if (thread == nullptr) return;
  OpenRange& range = thread->ranges[thread->range_depth++];
  range.domain = domain;
  range.token = token;
  range.duties = duties;
  keep_name(range, name);
}

[[gnu::flatten]] void pop(const KeptText* domain) {
  ThreadState* thread = this_thread_state;
  if (thread == nullptr) return;
  const std::uint32_t top = thread->range_depth - 1;
  if (top >= kMaxRangeDepth || thread->ranges[top].domain != domain || thread->ranges[top].duties != 0)
    return pop_in_general(thread, domain);
  end_span(thread->ranges[top].token);
  --thread->range_depth;
}

std::uint64_t start(std::string_view name, wire::Bytes arguments) {
  if (thread_state() == nullptr) return 0;
  const std::uint8_t duties = take_up_duties(name);
  const wire::Token token = shared_token();
  record(wire::Span::DetachedRange, token, name, arguments);
  return std::uint64_t{duties} << kDutiesShift | token;
}

void end(std::uint64_t range) {
  const auto token = static_cast<wire::Token>(range);
  if ((token & wire::kSharedToken) == 0) return;
  end_span(token);
  if (const auto duties = static_cast<std::uint8_t>(range >> kDutiesShift)) cycles::range_closed(duties);
}

void mark(std::string_view name, wire::Bytes arguments) { record(wire::Span::Mark, 0, name, arguments); }

}  // namespace kerntap::interpose::nvtx
