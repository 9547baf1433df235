#include "analysis/path/process_path.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace kerntap::analysis {
namespace {

constexpr std::size_t kMostParts = 4096;
constexpr std::int64_t kShortestStretchNs = 20'000;
constexpr std::int64_t kShortestBatchWaitNs = 200'000;

// Takes pieces from the last to the first.
class CourseBuilder {
 public:
  CourseBuilder(const Labels& labels, std::int64_t stretch_ns) : labels_(labels), stretch_ns_(stretch_ns) {}

  void add(const Piece& piece) {
    if (run_ && run_->label == piece.label) {
      run_->start = piece.start;
      return;
    }
    close_run();
    run_ = piece;
  }

  std::shared_ptr<const Course> finish() {
    close_run();
    close_stretch();
    std::ranges::reverse(course_.shares);
    return std::make_shared<Course>(std::move(course_));
  }

 private:
  void close_run() {
    if (!run_) return;
    const Piece run = *std::exchange(run_, std::nullopt);
    const std::int64_t ns = run.end - run.start;
    if (ns >= stretch_ns_) {
      close_stretch();
      if (labels_[run.label].awaits_task) return;
      const auto [place, added] = by_label_.try_emplace(run.label, course_.parts.size());
      if (added) course_.parts.push_back(labels_.part(run.label));
      course_.shares.push_back({run.start, run.end, ns, place->second});
      return;
    }
    if (start_ == end_) end_ = run.end;
    start_ = run.start;
    if (!labels_[run.label].awaits_task) short_ns_[static_cast<std::size_t>(labels_[run.label].cause)] += ns;
    if (end_ - start_ >= stretch_ns_) close_stretch();
  }

  void close_stretch() {
    for (std::size_t index = 0; index < kCauseCount; ++index) {
      if (short_ns_[index] == 0) continue;
      const auto cause = static_cast<Cause>(index);
      const auto [place, added] = by_cause_.try_emplace(cause, course_.parts.size());
      if (added) course_.parts.push_back({cause, std::string(kManySmallParts)});
      course_.shares.push_back({start_, end_, std::exchange(short_ns_[index], 0), place->second});
    }
    end_ = start_;
  }

  const Labels& labels_;
  std::int64_t stretch_ns_;
  Course course_;
  std::optional<Piece> run_;
  std::int64_t start_ = 0;  // of the open stretch
  std::int64_t end_ = 0;
  std::array<std::int64_t, kCauseCount> short_ns_{};
  std::map<LabelId, std::uint32_t> by_label_;
  std::map<Cause, std::uint32_t> by_cause_;
};

}  // namespace

ProcessPath follow_path(const Timeline& timeline, Dependencies& graph, Labels& labels, std::int64_t stretches,
                        const std::function<void(const Piece&)>& on_piece) {
  const LabelId after_all_work = labels.id({Cause::Host});
  ProcessPath path;
  path.by_label.resize(labels.size());
  NodeId id = 0;
  for (std::size_t index = graph.stages.size(); index-- > 0;) {
    const Stage& stage = graph.stages[index];
    const bool is_first = timeline.steps().size() > 1 && timeline.steps()[index].is_first;
    std::optional<CourseBuilder> course;
    if (stretches != 0)
      course.emplace(labels, std::max((stage.end - stage.start) / stretches, kShortestStretchNs));
    std::int64_t cursor = stage.end;
    // Gives the time from `start` to the cursor, and returns how much that is.
    const auto give = [&](LabelId label, std::int64_t start) -> std::int64_t {
      start = std::max(start, stage.start);
      if (start >= cursor) return 0;
      const Piece piece{index, start, std::exchange(cursor, start), label};
      ProcessPath::Time& time = path.by_label[label];
      if (time.stages == 0 || time.latest_stage != index) ++time.stages;
      time.latest_stage = index;
      time.ns += piece.end - start;
      time.in_first_step_ns += is_first ? piece.end - start : 0;
      if (labels[label].awaits_batch && piece.end - start >= kShortestBatchWaitNs)
        path.batch_waits.push_back(piece);
      if (course) course->add(piece);
      if (on_piece) on_piece(piece);
      return piece.end - start;
    };

    // The GPU may run behind the host, so the chain that a later step waits for need not pass through this
    // step's end on the host.
    const Stage* next = index + 1 < graph.stages.size() ? &graph.stages[index + 1] : nullptr;
    if (next == nullptr) id = stage.final;
    if (next != nullptr && (next->thread != stage.thread || next->start < stage.end)) id = 0;
    while (id != 0 && graph.nodes.get(id).start - graph.nodes.get(id).lead_ns >= stage.end)
      id = graph.nodes.get(id).critical;
    if (id == 0 || graph.nodes.get(id).end < stage.end) id = stage.last;

    while (id != 0) {
      const Node node = graph.nodes.get(id);
      give(id == stage.last ? after_all_work : 0, node.end);
      const std::int64_t ns = give(node.label, node.start);
      if (ns != 0 && labels[node.label].cause == Cause::Communication) path.collectives[node.start] += ns;
      give(node.lead_label, node.start - node.lead_ns);
      if (cursor <= stage.start) break;
      id = node.critical;
    }
    give(0, stage.start);
    path.total_ns += stage.end - stage.start;
    path.first_step_ns += is_first ? stage.end - stage.start : 0;
    if (course) path.courses.push_back(course->finish());
  }
  std::ranges::reverse(path.courses);
  return path;
}

Path ProcessPath::parts(const Labels& labels, bool with_first_step) const {
  const auto time_of = [&](LabelId id) {
    return by_label[id].ns - (with_first_step ? 0 : by_label[id].in_first_step_ns);
  };
  std::vector<LabelId> used;
  for (LabelId id = 0; id < by_label.size(); ++id) {
    if (time_of(id) != 0) used.push_back(id);
  }
  std::ranges::stable_sort(used, std::greater{}, time_of);
  Path path{.total_ns = with_first_step ? total_ns : later_ns(), .parts = {}};
  for (const LabelId id : used) {
    const bool has_room = path.parts.size() < kMostParts;
    path.add(has_room ? labels.part(id) : Part{labels[id].cause, std::string(kManySmallParts)}, time_of(id),
             labels.module_name(id));
  }
  return path;
}

}  // namespace kerntap::analysis
