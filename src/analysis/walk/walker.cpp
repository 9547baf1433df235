#include <algorithm>

#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {
namespace {

using trace::Category;

// Deeper spans share their ancestor's scope, which bounds the work per path.
constexpr std::size_t kDeepestScope = 256;

// A range begins inside the Python calls that open it, such as record_function's __enter__, and outlives
// them.
bool is_over(const HostSpan& open, const HostSpan& next) {
  const bool only_opens_it = open.category == Category::PythonFunction && next.category == Category::Range &&
                             open.end() < next.end();
  return open.end() <= next.start || only_opens_it;
}

}  // namespace

class Timeline::HostWalk {
 public:
  HostWalk(Timeline& timeline, std::span<Visitor* const> visitors, Sorter<Launch>& launches)
      : timeline_(timeline), visitors_(visitors), launches_(launches), rows_(timeline.rows_.keys.size()) {}

  void run() {
    while (const HostSpan* span = timeline_.host_.next()) {
      Stack& stack = rows_[span->row];
      while (!stack.empty() && is_over(stack.back().visit.span, *span)) leave(stack);
      enter(stack, *span);
    }
    for (Stack& stack : rows_) {
      while (!stack.empty()) leave(stack);
    }
  }

 private:
  struct Open {
    HostVisit visit;
    SiteId inner_site = 0;  // for spans inside that have no source of their own
    bool in_work = false;   // is, or lies in, an operator or a call
    bool has_scope = false;
    std::int64_t children_ns = 0;
    std::int64_t recorded_children_ns = 0;  // seen through Python calls
  };
  using Stack = std::vector<Open>;

  void enter(Stack& stack, const HostSpan& span) {
    const Meaning& meaning = timeline_.meanings_[span.name];
    const SiteId inherited = stack.empty() ? 0 : stack.back().inner_site;
    const bool in_work = !stack.empty() && stack.back().in_work;
    const bool is_work = span.is_call() || (span.category == Category::Operator && !meaning.step);
    Open open{.visit = {.span = span,
                        .site = site_of(span, meaning, inherited),
                        .step = timeline_.step_at(span.start),
                        .outermost = is_work && !in_work},
              .inner_site = inherited,
              .in_work = in_work || is_work};

    // A range's own line says where it was opened, not where the work inside it is.
    const bool has_source = timeline_.sites_[open.visit.site].source != 0;
    if (has_source && (is_work || span.category == Category::PythonFunction)) {
      open.inner_site = open.visit.site;
    } else if (timeline_.sites_[inherited].source == 0 && !in_work && !meaning.step &&
               (span.category == Category::Operator || span.category == Category::Range)) {
      open.inner_site = timeline_.site_id({0, span.name});
    }
    if (span.is_call() && timeline_.has_gpu_work()) add_launch(stack, open.visit, meaning);
    stack.push_back(open);
    for (Visitor* visitor : visitors_) visitor->enter(open.visit);
  }

  SiteId site_of(const HostSpan& span, const Meaning& meaning, SiteId inherited) {
    if (span.source != 0) return timeline_.site_from_stack(span.source, span.frame);
    if (span.category == Category::PythonFunction && meaning.python_site.source != 0) {
      return timeline_.site_id(meaning.python_site);
    }
    const bool in_operator = !rows_[span.row].empty() && rows_[span.row].back().in_work;
    if (span.frame == 0 || in_operator || timeline_.sites_[inherited].source != 0) return inherited;
    return timeline_.site_from_stack(0, span.frame);
  }

  void add_launch(Stack& stack, const HostVisit& call, const Meaning& meaning) {
    const HostSpan& span = call.span;
    if (blocks(meaning.call)) synced_ = true;
    if (span.correlation == 0) return;
    launches_.add({.correlation = span.correlation,
                   .start = span.start,
                   .end = span.end(),
                   .site = call.site,
                   .scope = scope_of(stack),
                   .frame = span.frame,
                   .step = call.step,
                   .after_sync = meaning.call == CallKind::Launch && std::exchange(synced_, false)});
  }

  // Scopes are made only for the spans that turn out to need one.
  ScopeId scope_of(Stack& stack) {
    const std::size_t depth = std::min(stack.size(), kDeepestScope);
    std::size_t known = depth;
    while (known > 0 && !stack[known - 1].has_scope) --known;
    ScopeId scope = known == 0 ? 0 : stack[known - 1].visit.scope;
    for (Open& open : std::span(stack).subspan(known, depth - known)) {
      const HostSpan& span = open.visit.span;
      if (!timeline_.meanings_[span.name].step) {
        const auto [place, added] =
            scope_ids_.try_emplace({scope, span.name, span.detail}, timeline_.scopes_.size());
        if (added) timeline_.scopes_.push_back({scope, span.name, span.detail, span.category});
        scope = place->second;
      }
      open.visit.scope = scope;
      open.has_scope = true;
    }
    return scope;
  }

  void leave(Stack& stack) {
    if (!timeline_.has_gpu_work()) stack.back().visit.scope = scope_of(stack);
    Open& open = stack.back();
    const HostSpan& span = open.visit.span;
    open.visit.self_ns = std::max<std::int64_t>(span.duration - open.recorded_children_ns, 0);
    open.visit.exclusive_ns = std::max<std::int64_t>(span.duration - open.children_ns, 0);
    for (Visitor* visitor : visitors_) visitor->leave(open.visit);
    if (stack.size() > 1) {
      Open& parent = stack[stack.size() - 2];
      const std::int64_t inside = std::min(span.end(), parent.visit.span.end()) - span.start;
      parent.children_ns += inside;
      parent.recorded_children_ns +=
          span.category == Category::PythonFunction ? open.recorded_children_ns : inside;
    }
    stack.pop_back();
  }

  Timeline& timeline_;
  std::span<Visitor* const> visitors_;
  Sorter<Launch>& launches_;
  std::vector<Stack> rows_;
  std::map<std::tuple<ScopeId, TextId, TextId>, ScopeId> scope_ids_;
  bool synced_ = false;
};

SiteId Timeline::site_id(Site site) {
  const auto [place, added] = site_ids_.try_emplace(pair_key(site.source, site.function), sites_.size());
  if (added) sites_.push_back(site);
  return place->second;
}

SiteId Timeline::site_from_stack(TextId source, trace::FrameId frame) {
  const auto [place, added] = sites_by_stack_.try_emplace(pair_key(source, frame));
  if (!added) return place->second;
  const auto named = functions_.find(source);
  TextId function = named == functions_.end() ? 0 : named->second;
  for (const StackFrame& candidate : stack(frame)) {
    if (source != 0 && without_folders(texts_[candidate.source]) != without_folders(texts_[source])) continue;
    function = texts_.id(short_name(texts_[candidate.name]));
    break;
  }
  return place->second = site_id({source, function});
}

std::int32_t Timeline::step_at(std::int64_t time) const {
  const auto after = std::ranges::upper_bound(steps_, time, {}, &StepSpan::start);
  // torch.profiler always has a step open, whatever their spans say.
  const bool gapless = !info_.own && !step_name_;
  if (after == steps_.begin() || (!gapless && time >= std::prev(after)->end)) return kNoStep;
  return static_cast<std::int32_t>(after - steps_.begin() - 1);
}

void Timeline::walk(std::span<Visitor* const> visitors) {
  Sorter<Launch> launches;
  HostWalk(*this, visitors, launches).run();
  walk_gpu(launches, visitors);
}

void Timeline::walk_gpu(Sorter<Launch>& launches, std::span<Visitor* const> visitors) {
  Sorter<GpuWork> by_time;
  const Launch* launch = launches.next();
  const std::uint64_t first_correlation = launch == nullptr ? 0 : launch->correlation;
  while (const ByCorrelation* next = gpu_.next()) {
    GpuWork work = next->work;
    const trace::FrameId frame = work.launch.frame;
    while (launch != nullptr && *launch < work.launch) launch = launches.next();
    const bool found = launch != nullptr && launch->correlation == work.launch.correlation;
    const bool before_trace = work.launch.correlation != 0 && work.launch.correlation < first_correlation;
    work.launch =
        found ? *launch
              : Launch{.step = before_trace ? kNoStep : step_at(work.start), .before_trace = before_trace};
    if (frame != 0) work.launch.frame = frame;
    if (work.source != 0) work.launch.site = site_from_stack(work.source, work.launch.frame);
    by_time.add(work);
  }
  while (const GpuWork* work = by_time.next()) {
    for (Visitor* visitor : visitors) visitor->gpu(*work);
  }
}

}  // namespace kerntap::analysis
