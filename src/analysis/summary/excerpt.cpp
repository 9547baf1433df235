#include "analysis/summary/excerpt.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "analysis/summary/explanation.hpp"

namespace kerntap::analysis {
namespace {

using trace::Category;

constexpr std::size_t kMostProcesses = 12;
constexpr std::size_t kMostLanes = 128;  // of one process
constexpr std::size_t kDeepestCallers = 64;
constexpr std::size_t kLongestText = 1000;
constexpr std::int64_t kTypicalWithin = 10;  // a tenth of the median

std::int64_t length_of(const StepSpan& step) { return step.end - step.start - step.start_up_ns; }

// A process's first step counts only if there is no other.
std::span<const StepSpan> usual_steps(const Timeline& timeline) {
  const std::span steps(timeline.steps());
  return steps.subspan(steps.size() > 1 && steps.front().is_first ? 1 : 0);
}

// The first from the middle on that is near the median. Ranks agree on that one, whereas each has its own
// median.
const StepSpan& typical_of(std::span<const StepSpan> steps) {
  std::vector<std::int64_t> lengths(steps.size());
  std::ranges::transform(steps, lengths.begin(), length_of);
  std::ranges::sort(lengths);
  const std::int64_t median = lengths[(lengths.size() - 1) / 2];
  for (std::size_t turn = 0;; ++turn) {
    const StepSpan& step = steps[((steps.size() - 1) / 2 + turn) % steps.size()];
    const std::int64_t excess = length_of(step) - median;
    if (excess == 0 || std::max(excess, -excess) <= median / kTypicalWithin) return step;
  }
}

std::vector<Sieve::Window> windows_of(const Timeline& timeline) {
  const std::span steps = usual_steps(timeline);
  if (steps.empty()) {
    const auto [first, last] = timeline.window();
    const std::int64_t middle = std::midpoint(first, last);
    return {{"first half", first, middle}, {"second half", middle, last + 1}};
  }
  const StepSpan& typical = typical_of(steps);
  const StepSpan& slowest = *std::ranges::max_element(steps, {}, length_of);
  std::vector<Sieve::Window> windows = {{"typical step", typical.start + typical.start_up_ns, typical.end}};
  if (&slowest != &typical) windows.push_back({"slowest step", slowest.start, slowest.end});
  return windows;
}

Mark mark_of(const HostSpan& span, const Meaning& meaning) {
  if (span.is_call()) return Mark::Call;
  if (meaning.module_call) return Mark::Module;
  if (span.category == Category::Operator) return Mark::Operator;
  return span.category == Category::PythonFunction && !meaning.garbage_collection ? Mark::Python
                                                                                  : Mark::Range;
}

Mark mark_of(trace::ThreadState state) {
  switch (state) {
    case trace::ThreadState::Running:
      return Mark::Running;
    case trace::ThreadState::Blocked:
      return Mark::Blocked;
    case trace::ThreadState::WaitingForGil:
      return Mark::Gil;
    default:
      return Mark::Sampled;
  }
}

std::string clipped(std::string_view text) {
  return text.size() <= kLongestText ? std::string(text) : std::string(text.substr(0, kLongestText)) + "...";
}

}  // namespace

// Puts keys into words that outlive the timeline.
class ExcerptVisitor::Wording {
 public:
  Wording(ExcerptVisitor& visitor, Excerpt::Words& words)
      : visitor_(visitor), timeline_(visitor.timeline_), callers_(words.callers) {}

  Description describe(const Key& key) {
    if (key.mark == Mark::Path) {
      const Part part = visitor_.labels_.part(key.name);
      return {.mark = Mark::Path,
              .cause = part.cause,
              .lane = part.cause == Cause::Unknown ? 0 : known_lane(visitor_.labels_[key.name].lane),
              .name = clipped(part.name),
              .source = clipped(part.source),
              .function = clipped(part.function),
              .module = clipped(timeline_.modules()[visitor_.labels_[key.name].module].name)};
    }
    const Site& site = timeline_.site(key.site);
    const std::uint32_t stack = stack_of(key.frame);
    return {.mark = key.mark,
            .unfinished = key.unfinished,
            .name = key.name != 0 ? text(key.name) : callers_[stack].name,
            .source = text(site.source),
            .function = text(site.function),
            .detail = text(key.detail),
            .module = clipped(timeline_.modules()[key.module].name),
            .stack = stack,
            .scope = scope_of(key.scope),
            .bytes = key.bytes};
  }

 private:
  [[nodiscard]] std::string text(TextId id) const { return clipped(timeline_.text(id)); }

  [[nodiscard]] std::uint32_t known_lane(Lane lane) const {
    const auto found = visitor_.lanes_.find({lane.is_stream, lane.index});
    return found == visitor_.lanes_.end() ? 0 : found->second;
  }

  // From the innermost to the outermost.
  std::uint32_t chain(std::vector<StackFrame> frames) {
    std::erase_if(frames, [&](const StackFrame& frame) { return is_plumbing(timeline_.text(frame.name)); });
    frames.resize(std::min(frames.size(), kDeepestCallers));
    std::uint32_t id = 0;
    std::reverse(frames.begin(), frames.end());
    for (const StackFrame& frame : frames) {
      const auto [place, added] = ids_.try_emplace({id, frame.name, frame.source}, callers_.size());
      if (added)
        callers_.push_back({id, clipped(short_name(timeline_.text(frame.name))), text(frame.source)});
      id = place->second;
    }
    return id;
  }

  std::uint32_t stack_of(trace::FrameId frame) {
    const auto [place, added] = stacks_.try_emplace(frame);
    if (added && frame != 0) place->second = chain(timeline_.stack(frame));
    return place->second;
  }

  std::uint32_t scope_of(ScopeId innermost) {
    const auto [place, added] = scopes_.try_emplace(innermost);
    if (!added) return place->second;
    std::vector<StackFrame> spans;
    for (ScopeId id = innermost; id != 0; id = timeline_.scopes()[id].parent)
      spans.push_back({.name = timeline_.scopes()[id].name});
    return place->second = chain(std::move(spans));
  }

  const ExcerptVisitor& visitor_;
  const Timeline& timeline_;
  std::vector<Caller>& callers_;
  std::map<std::tuple<std::uint32_t, TextId, TextId>, std::uint32_t> ids_;
  std::unordered_map<trace::FrameId, std::uint32_t> stacks_;
  std::unordered_map<ScopeId, std::uint32_t> scopes_;
};

ExcerptVisitor::ExcerptVisitor(const Timeline& timeline, const Labels& labels)
    : timeline_(timeline), labels_(labels) {
  excerpt_.sieve = Sieve(timeline.window().first, timeline.window().second, windows_of(timeline));
  for (const StepSpan& step : usual_steps(timeline))
    excerpt_.longest_step_ns = std::max(excerpt_.longest_step_ns, length_of(step));
  for (const StepSpan& step : timeline.steps()) {
    const std::int64_t start = step.start + step.start_up_ns;
    add({start, length_of(step), start, step.number, Excerpt::kStepLane}, {Mark::Step});
  }
}

void ExcerptVisitor::add(Sieve::Span span, const Key& key) {
  Sieve& sieve = excerpt_.sieve;
  if (!sieve.admits(span)) return;
  span.description = keys_.try_emplace(key, keys_.size()).first->second;
  sieve.add(span);
  if (sieve.spans().size() >= Excerpts::kMostSpans / 4 * 5) sieve.shake(Excerpts::kMostSpans);
}

std::string ExcerptVisitor::thread_name(std::uint32_t thread) const {
  const auto [pid, tid] = timeline_.thread_of(thread);
  if (pid == tid && pid != 0) return "main thread";
  if (timeline_.is_autograd_thread(thread)) return fmt::format("autograd {}", tid);
  // Kineto writes "thread 12 (python)".
  const std::string_view name = timeline_.thread_name(thread);
  if (name.empty()) return fmt::format("thread {}", tid);
  return clipped(name.starts_with("thread ") && name.ends_with(')') ? name.substr(name.find(' ') + 1) : name);
}

std::uint32_t ExcerptVisitor::lane_of(Lane lane) {
  if (const auto known = lanes_.find({lane.is_stream, lane.index}); known != lanes_.end())
    return known->second;
  constexpr std::uint32_t kOthers = -1;
  const auto alike = std::ranges::count(excerpt_.lanes, lane.is_stream, &Excerpt::NamedLane::is_stream);
  if (std::cmp_greater_equal(alike, kMostLanes / 2)) lane.index = kOthers;
  const auto [place, added] =
      lanes_.try_emplace({lane.is_stream, lane.index}, Excerpt::kFirstNamedLane + excerpt_.lanes.size());
  if (!added) return place->second;
  std::string name = lane.is_stream ? "other streams" : "other threads";
  if (lane.index != kOthers && lane.is_stream) {
    const Stream& stream = timeline_.streams()[lane.index];
    name = fmt::format("GPU {} stream {}", stream.device, stream.stream);
  } else if (lane.index != kOthers) {
    name = thread_name(lane.index);
    if (excerpt_.pid == 0) excerpt_.pid = timeline_.thread_of(lane.index).first;
  }
  excerpt_.lanes.push_back({std::move(name), lane.is_stream});
  return place->second;
}

void ExcerptVisitor::enter(const HostVisit& visit) {
  const HostSpan& span = visit.span;
  const Meaning& meaning = timeline_.meaning(span.name);
  if (!span.timed || (meaning.step && !span.unfinished)) return;
  if (meaning.activity == Activity::Communication) excerpt_.communication_ns += span.duration;
  const auto number = static_cast<std::int64_t>(span.is_call() ? span.correlation : 0);
  add({span.start, span.duration, span.start, number, lane_of({visit.thread})},
      {mark_of(span, meaning), span.unfinished, span.name, visit.site, span.detail, span.frame, 0,
       visit.module});
}

void ExcerptVisitor::sample(const HostSample& sample) {
  const std::int64_t start = std::max(sample.start, excerpt_.sieve.first());
  if (sample.end <= start) return;
  add({start, sample.end - start, start, 0, lane_of({sample.thread})},
      {.mark = mark_of(sample.state), .site = sample.site, .frame = sample.frame});
}

void ExcerptVisitor::gpu(const GpuWork& work) {
  if (!work.timed) return;
  const Launch& launch = work.launch;
  Mark mark = work.category == Category::Kernel ? Mark::Kernel : Mark::Copy;
  if (timeline_.meaning(work.name).communication) {
    mark = Mark::Communication;
    excerpt_.communication_ns += work.duration;
  }
  add({work.start, work.duration, launch.correlation != 0 ? launch.start : work.start,
       static_cast<std::int64_t>(launch.correlation), lane_of({work.stream, true})},
      {mark, false, work.name, launch.site, 0, launch.frame, launch.scope, work.module, work.bytes});
}

void ExcerptVisitor::add_piece(const Piece& piece) {
  add({piece.start, piece.end - piece.start, piece.start, 0,
       static_cast<std::uint32_t>(labels_[piece.label].cause)},
      {.mark = Mark::Path, .name = piece.label});
}

Excerpts ExcerptVisitor::finish(const std::string& path) {
  if (excerpt_.lanes.empty()) return {};
  excerpt_.sieve.shake(Excerpts::kMostSpans);
  std::vector<bool> used(keys_.size());
  for (const Sieve::Span& span : excerpt_.sieve.spans()) used[span.description] = true;
  auto words = std::make_shared<Excerpt::Words>();
  Wording wording(*this, *words);
  for (const auto& [key, id] : keys_) {
    if (used[id]) words->descriptions.emplace(id, wording.describe(key));
  }

  const trace::TraceInfo& info = timeline_.info();
  excerpt_.words = std::move(words);
  excerpt_.path = path;
  excerpt_.host = info.host;
  excerpt_.base_ns = info.base_ns;
  excerpt_.rank = timeline_.rank();
  excerpt_.cycle = info.cycle;
  excerpt_.is_worker = is_worker(info);
  Excerpts excerpts;
  excerpts.shown.push_back(std::move(excerpt_));
  return excerpts;
}

// Beside the first processes, two are always kept: that with the longest step, and the likely straggler. All
// ranks leave a collective together, so the one that spends the least time in them came last.
void Excerpts::merge(Excerpts&& other) {
  left_out += other.left_out;
  std::ranges::move(other.shown, std::back_inserter(shown));
  std::ranges::stable_sort(shown, {},
                           [](const Excerpt& one) { return std::tie(one.is_worker, one.cycle, one.rank); });
  while (shown.size() > kMostProcesses) {
    const auto slowest = std::ranges::max_element(shown, {}, &Excerpt::longest_step_ns);
    const auto latest = std::ranges::min_element(shown, {}, [](const Excerpt& one) {
      return std::pair(!one.rank || one.communication_ns == 0, one.communication_ns);
    });
    auto last = shown.end() - 1;
    while (last == slowest || last == latest) --last;
    shown.erase(last);
    ++left_out;
  }
  fit(kMostSpans);
}

// Each process has an equal share, and may use what the others leave of theirs.
void Excerpts::fit(std::size_t most_spans) {
  std::vector<Sieve*> sieves;
  sieves.reserve(shown.size());
  for (Excerpt& excerpt : shown) sieves.push_back(&excerpt.sieve);
  std::ranges::stable_sort(sieves, {}, [](const Sieve* sieve) { return sieve->spans().size(); });
  for (std::size_t left = sieves.size(); Sieve* sieve : sieves) {
    sieve->shake(most_spans / left--);
    most_spans -= sieve->spans().size();
  }
}

}  // namespace kerntap::analysis
