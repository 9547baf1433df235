#include "analysis/summary/path_marks.hpp"

#include <fmt/format.h>

namespace kerntap::analysis {
namespace {

// Above the ids of threads, of side rows and of the rows of samples.
constexpr std::int64_t kFirstRow = 30'000'000;
constexpr std::string_view kRowName = "critical path";

}  // namespace

void PathMarks::event(const trace::Event& event) {
  if (event.other_category == kPathCategory) return;
  timeline_.event(event);
  Filter::event(event);
}

void PathMarks::sample(const trace::Sample& sample) {
  timeline_.sample(sample);
  Filter::sample(sample);
}

void PathMarks::frame(const trace::Frame& frame) {
  timeline_.frame(frame);
  Filter::frame(frame);
}

void PathMarks::track(const trace::Track& track) {
  if (track.name == kRowName && track.tid.value_or(0) >= kFirstRow) return;
  timeline_.track(track);
  Filter::track(track);
}

// A stretch of many short pieces is named after the cause that has most of it. Equal neighbours are one mark.
void PathMarks::mark(std::int64_t pid, std::int64_t tid, const Course& course) {
  std::optional<Course::Share> open;
  const auto close = [&] {
    if (!open) return;
    const Part& part = course.parts[open->part];
    const std::string name = part.name == kManySmallParts
                                 ? fmt::format("mostly {}", cause_key(part.cause))
                                 : fmt::format("{}: {}", cause_key(part.cause), short_name(part.name));
    Filter::event({.name = name,
                   .pid = pid,
                   .tid = tid,
                   .start_ns = open->start,
                   .duration_ns = open->end - open->start,
                   .source = part.source,
                   .other_category = kPathCategory});
  };
  for (auto share = course.shares.begin(); share != course.shares.end();) {
    const auto next = std::find_if(share, course.shares.end(),
                                   [&](const auto& other) { return other.start != share->start; });
    const Course::Share largest = *std::ranges::max_element(share, next, {}, &Course::Share::ns);
    share = next;
    if (open && open->part == largest.part && open->end == largest.start) {
      open->end = largest.end;
      continue;
    }
    close();
    open = largest;
  }
  close();
}

void PathMarks::end(const trace::TraceInfo& info) {
  timeline_.end(info);
  std::int64_t tid = kFirstRow;
  Request request{.path = true};
  request.on_courses = [&](std::int64_t pid, const std::vector<std::shared_ptr<const Course>>& courses) {
    if (courses.empty() || is_worker(info)) return;
    std::int64_t marked_until = std::numeric_limits<std::int64_t>::min();
    for (const auto& course : courses) {
      // Steps of several threads may overlap, and marks on one row must not.
      if (course->shares.empty() || course->shares.front().start < marked_until) continue;
      marked_until = course->shares.back().end;
      mark(pid, tid, *course);
    }
    Filter::track({.pid = pid, .tid = tid++, .name = kRowName, .sort_index = -1});
  };
  summary_ = summarize(path_, 0, request, timeline_);
  Filter::end(info);
}

}  // namespace kerntap::analysis
