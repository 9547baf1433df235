#include "analysis/summary/path_findings.hpp"

#include <fmt/format.h>

#include <charconv>
#include <set>

namespace kerntap::analysis {
namespace {

constexpr int kLinesOfOneLoop = 3;
constexpr std::int64_t kLongSingleStallNs = 100'000'000;
constexpr std::int64_t kHostBoundShare = 5;
constexpr std::int64_t kShortestHostBoundNs = 1'000'000;
constexpr Rescale kGone{.factor = 0};

Scenario without(std::function<bool(const Label&)> is_cured) {
  return [is_cured = std::move(is_cured)](const Label& label) { return is_cured(label) ? kGone : Rescale{}; };
}

Scenario without(Cause cause) {
  return without([cause](const Label& label) { return label.cause == cause; });
}

Scenario cure_of(const Finding& finding, const Timeline& timeline) {
  const auto is_there = [&timeline, source = finding.source,
                         function = finding.function](const Label& label) {
    const Site& site = timeline.site(label.site);
    return timeline.text(site.source) == source && timeline.text(site.function) == function;
  };
  const auto is_named = [&timeline, subject = finding.subject](const Label& label) {
    return short_name(timeline.text(label.name)) == subject;
  };
  const auto kind_of = [&timeline](const Label& label) {
    return label.lane.is_stream || label.name == 0 || is_silence(label.cause)
               ? CallKind::Other
               : timeline.meaning(label.name).call;
  };
  if (finding.cure) {
    return [cure = finding.cure](const Label& label) {
      const bool is_wait = label.cause == Cause::Launch || label.cause == Cause::Communication;
      return Rescale{is_wait ? 1 : cure(label.name, label.site, label.module)};
    };
  }
  switch (finding.fault) {
    case Fault::SyncInLoop:
      return [=](const Label& label) {
        const bool is_wait = kind_of(label) != CallKind::Other && is_there(label) &&
                             (kind_of(label) == CallKind::AsyncCopy || is_named(label));
        return is_wait ? Rescale{0, false} : Rescale{};
      };
    case Fault::PageableCopy:
      return without([=](const Label& label) {
        const bool is_call =
            kind_of(label) == CallKind::AsyncCopy || kind_of(label) == CallKind::BlockingCopy;
        return (is_call || label.cause == Cause::Copy) && is_there(label) && (is_call || is_named(label));
      });
    case Fault::AllocationInLoop:
      return without([=](const Label& label) {
        return label.cause == Cause::CudaCall && is_there(label) && is_named(label);
      });
    case Fault::LaunchBound:
      return without([=](const Label& label) {
        const bool is_short_gap =
            label.cause == Cause::Host && label.before == 0 && label.after == 0 && !label.in_python;
        return label.cause == Cause::Launch || kind_of(label) == CallKind::Launch || is_short_gap;
      });
    case Fault::ExposedCommunication:
      return without(Cause::Communication);
    case Fault::DataWait:
      return without(Cause::Data);
    case Fault::GcPause:
      return without(Cause::Gc);
    case Fault::Recompile:
      return without(Cause::Compile);
    default:
      return without([](const Label&) { return false; });
  }
}

// The short gaps between operators are Python's ordinary cost, and no stall.
bool may_be_stall(const Label& label) {
  if (label.cause != Cause::Host) return is_silence(label.cause);
  return label.before != 0 || label.after != 0 || label.in_python;
}

std::pair<std::string_view, int> file_and_line(std::string_view source) {
  const std::size_t colon = source.rfind(':');
  int line = 0;
  if (colon != std::string_view::npos) std::from_chars(source.data() + colon + 1, source.end(), line);
  return {source.substr(0, colon), line};
}

struct Stall {
  LabelId largest = 0;
  std::int64_t ns = 0;
  std::int64_t in_first_step_ns = 0;
  std::uint64_t stages = 0;
};

std::string subject_of(const Part& part) {
  const std::string name =
      short_name(part.function.empty() || part.cause == Cause::Host ? part.name : part.function);
  switch (part.cause) {
    case Cause::Running:
      return fmt::format("The host runs {}", name);
    case Cause::Blocked:
      return fmt::format("The host is blocked in {}", name);
    case Cause::Gil:
      return fmt::format("The host waits for the GIL, which {} holds,", name);
    default:
      const bool is_between = name.starts_with("after ") || name.starts_with("before ");
      return fmt::format("The host is {} {}{}", is_between ? "held up" : "in", name, is_between ? "," : "");
  }
}

class PathFindings {
 public:
  PathFindings(const Timeline& timeline, const Labels& labels, const ProcessPath& path)
      : timeline_(timeline), labels_(labels), path_(path) {}

  void add_stalls(std::vector<CuredFinding>& findings) {
    std::map<Place, Stall> stalls;
    for (LabelId id = 0; id < path_.by_label.size(); ++id) {
      const ProcessPath::Time& time = path_.by_label[id];
      if (time.ns == 0 || !may_be_stall(labels_[id])) continue;
      Stall& stall = stalls[place_of(labels_[id])];
      if (stall.ns == 0 || time.ns > path_.by_label[stall.largest].ns) stall.largest = id;
      stall.ns += time.ns;
      stall.in_first_step_ns += time.in_first_step_ns;
      stall.stages = std::max(stall.stages, time.stages);
    }
    const auto by_size = ranked(stalls, &Stall::ns);
    for (const auto* entry : by_size) {
      if (entry->second.ns < path_.later_ns() / kStallShare / kLinesOfOneLoop) break;
      if (taken_.contains(entry->first)) continue;
      Stall stall = entry->second;
      std::set<Place> places = {entry->first};
      for (const auto* other : by_size) {
        if (other == entry || taken_.contains(other->first) || !is_same_loop(stall, other->second)) continue;
        places.insert(other->first);
        stall.ns += other->second.ns;
        stall.in_first_step_ns += other->second.in_first_step_ns;
      }
      if (!matters(stall)) continue;
      taken_.insert(places.begin(), places.end());
      const Part part = labels_.part(stall.largest);
      findings.push_back(
          {finding(Fault::HostStall, part, subject_of(part), stall.stages, stall.ns),
           without([self = *this, places](const Label& label) { return self.is_at(label, places); })});
    }
  }

  void add_late_starts(std::vector<CuredFinding>& findings) const {
    for (LabelId id = 0; id < path_.by_label.size(); ++id) {
      const ProcessPath::Time& time = path_.by_label[id];
      if (!labels_[id].is_late ||
          time.ns - time.in_first_step_ns < std::max(path_.later_ns() / kStallShare, kShortestStallNs))
        continue;
      const Part part = labels_.part(id);
      findings.push_back({finding(Fault::LateStart, part, short_name(part.name), time.stages, time.ns),
                          without([late = labels_[id]](const Label& label) { return label == late; })});
    }
  }

  // What the stalls leave of the host's time on the path.
  void add_host_bound(std::vector<CuredFinding>& findings) const {
    const auto is_overhead = [self = *this](const Label& label) {
      const bool is_host =
          label.cause == Cause::Operator || label.cause == Cause::CudaCall || is_silence(label.cause);
      return is_host && !self.is_at(label, self.taken_);
    };
    std::map<Cause, std::int64_t> by_cause;
    std::map<SiteId, std::int64_t> by_site;
    std::int64_t cost_ns = 0;
    for (LabelId id = 0; id < path_.by_label.size(); ++id) {
      const std::int64_t ns = path_.by_label[id].ns - path_.by_label[id].in_first_step_ns;
      if (ns == 0 || !is_overhead(labels_[id])) continue;
      by_cause[is_silence(labels_[id].cause) ? Cause::Host : labels_[id].cause] += ns;
      by_site[labels_[id].site] += labels_[id].site != 0 ? ns : 0;
      cost_ns += ns;
    }
    // A program that only makes CUDA calls is launch_bound, or has a stall.
    const std::int64_t outside_calls_ns = cost_ns - by_cause[Cause::CudaCall];
    if (by_cause[Cause::Operator] < cost_ns / 10 ||
        outside_calls_ns < std::max(path_.later_ns() / kHostBoundShare, kShortestHostBoundNs))
      return;
    const Site& site = timeline_.site(ranked(by_site, std::identity{}).front()->first);
    const Part part{.source = timeline_.text(site.source), .function = timeline_.text(site.function)};
    findings.push_back({finding(Fault::HostBound, part, "operators, CUDA calls and the Python between them",
                                std::max<std::size_t>(timeline_.steps().size(), 1), cost_ns),
                        without(is_overhead)});
  }

 private:
  // A line, or else a name, and whether the wait is for the GIL.
  using Place = std::tuple<TextId, TextId, TextId, bool>;

  [[nodiscard]] bool matters(const Stall& stall) const {
    const std::size_t steps = timeline_.steps().size();
    // What happens only in a process's first step is warm-up.
    if (stall.ns - stall.in_first_step_ns < std::max(path_.later_ns() / kStallShare, kShortestStallNs))
      return false;
    if (stall.stages > 1) return true;
    // Once, it may be no more than a busy machine. Another profiler's bare gap may be its own doing.
    const Label& label = labels_[stall.largest];
    const bool is_bare_gap =
        label.cause == Cause::Host && !label.in_python && timeline_.info().command.empty();
    return !is_bare_gap && (stall.ns >= kLongSingleStallNs || (steps == 1 && label.in_python));
  }

  [[nodiscard]] Place place_of(const Label& label) const {
    const TextId source = timeline_.site(label.site).source;
    const bool is_named = source == 0 || label.in_python;
    return {source != 0 ? source : label.before, is_named ? label.name : 0, source != 0 ? 0 : label.after,
            label.cause == Cause::Gil};
  }

  [[nodiscard]] bool is_at(const Label& label, const std::set<Place>& places) const {
    return may_be_stall(label) && places.contains(place_of(label));
  }

  [[nodiscard]] bool is_same_loop(const Stall& a, const Stall& b) const {
    const Label& first = labels_[a.largest];
    const Label& second = labels_[b.largest];
    if (first.cause != second.cause || (first.cause != Cause::Running && first.cause != Cause::Gil))
      return false;
    const Site& here = timeline_.site(first.site);
    const Site& there = timeline_.site(second.site);
    if (here.source == 0 || here.function != there.function) return false;
    const auto [file, line] = file_and_line(timeline_.text(here.source));
    const auto [other_file, other_line] = file_and_line(timeline_.text(there.source));
    return file == other_file && std::abs(line - other_line) <= kLinesOfOneLoop;
  }

  [[nodiscard]] Finding finding(Fault fault, const Part& part, std::string subject, std::uint64_t count,
                                std::int64_t cost_ns) const {
    return {.fault = fault,
            .source = part.source,
            .function = part.function,
            .subject = std::move(subject),
            .count = count,
            .cost_ns = cost_ns,
            .rank = timeline_.rank()};
  }

  const Timeline& timeline_;
  const Labels& labels_;
  const ProcessPath& path_;
  std::set<Place> taken_;
};

}  // namespace

std::vector<CuredFinding> with_cures(const std::vector<Finding>& findings, const Timeline& timeline,
                                     const Labels& labels, const ProcessPath& path) {
  std::vector<CuredFinding> cured;
  cured.reserve(findings.size());
  for (const Finding& finding : findings) cured.push_back({finding, cure_of(finding, timeline)});
  PathFindings from_path(timeline, labels, path);
  from_path.add_stalls(cured);
  from_path.add_late_starts(cured);
  if (!timeline.gpu_extent().empty()) from_path.add_host_bound(cured);
  return cured;
}

}  // namespace kerntap::analysis
