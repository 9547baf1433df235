#include "analysis/summary/collectives.hpp"

#include <fmt/format.h>

#include "support/text.hpp"

namespace kerntap::analysis {

void Collectives::Instance::merge(const Instance& other) {
  const std::tuple sums(total_ns + other.total_ns, paths + other.paths, on_paths_ns + other.on_paths_ns);
  if (other.least_ns < least_ns) *this = other;
  std::tie(total_ns, paths, on_paths_ns) = sums;
}

std::map<Part, std::int64_t> Collectives::Instance::lead_up(std::int64_t ns) const {
  std::map<Part, std::int64_t> parts = course->between(arrival_ns - ns, arrival_ns);
  if (!course_before) return parts;
  for (const auto& [part, earlier_ns] : course_before->between(arrival_ns - ns, arrival_ns))
    parts[part] += earlier_ns;
  return parts;
}

void Collectives::merge(const Collectives& other) {
  for (const auto& [key, theirs] : other.sequences_) {
    const auto [place, added] = sequences_.try_emplace(key, theirs);
    if (added) continue;
    Sequence& ours = place->second;
    ours.aligned &= theirs.aligned && theirs.instances.size() == ours.instances.size() &&
                    std::exchange(ours.latest_rank, theirs.latest_rank) != theirs.latest_rank;
    if (!ours.aligned) continue;
    ours.ranks += theirs.ranks;
    for (std::size_t i = 0; i < ours.instances.size(); ++i) ours.instances[i].merge(theirs.instances[i]);
  }
}

std::uint64_t Collectives::matched() const {
  std::uint64_t count = 0;
  for (const auto& [key, sequence] : sequences_) {
    if (sequence.aligned && sequence.ranks > 1) count += sequence.instances.size();
  }
  return count;
}

void Collectives::pass_waits_on(Path& path, bool without_first_steps) const {
  for (const auto& [key, sequence] : sequences_) {
    if (!sequence.aligned || sequence.ranks == 1) continue;
    for (const Instance& instance : sequence.instances) {
      if (!instance.course || instance.paths == 0 || (without_first_steps && instance.is_in_first_step))
        continue;
      // The last rank itself waits for nobody.
      const std::int64_t waiters = std::min(instance.paths, sequence.ranks - 1);
      const std::int64_t wait = (instance.on_paths_ns - instance.paths * instance.least_ns) / waiters;
      const Part collective{Cause::Communication, key.name, instance.source, instance.function};
      for (const auto& [part, ns] : instance.lead_up(wait)) path.move(collective, part, ns * waiters);
    }
  }
}

std::vector<Delay> Collectives::delays() const {
  using Place = std::tuple<int, std::string_view, std::string_view, std::string_view>;
  std::map<int, Delay> by_rank;
  std::map<Place, std::int64_t> by_place;
  for (const auto& [key, sequence] : sequences_) {
    if (!sequence.aligned || sequence.ranks == 1) continue;
    for (const Instance& instance : sequence.instances) {
      const std::int64_t wait = instance.total_ns - sequence.ranks * instance.least_ns;
      Delay& delay = by_rank.try_emplace(instance.last_rank, Delay{instance.last_rank}).first->second;
      ++delay.times_last;
      delay.wait_ns += wait;
      by_place[{instance.last_rank, key.name, instance.source, instance.function}] += wait;
      if (!instance.course) continue;
      const std::int64_t each = wait / (sequence.ranks - 1);
      for (const auto& [part, ns] : instance.lead_up(each)) delay.meanwhile[part] += ns;
    }
  }
  for (const auto* entry : ranked(by_place, std::identity{})) {
    Delay& delay = by_rank[std::get<int>(entry->first)];
    if (delay.collective.empty())
      std::tie(std::ignore, delay.collective, delay.source, delay.function) = entry->first;
  }
  std::vector<Delay> delays;
  for (const auto* entry : ranked(by_rank, &Delay::wait_ns)) delays.push_back(entry->second);
  return delays;
}

namespace {

std::string in_words(const std::map<Part, std::int64_t>& meanwhile) {
  const Path path{.parts = meanwhile};
  const auto parts = path.ranked_parts();
  if (parts.empty()) return {};
  std::int64_t whole = 0;
  for (const auto& [part, ns] : parts) whole += ns;
  const auto& [part, ns] = parts.front();
  return fmt::format("Meanwhile it spends {}% of its time in {}", whole == 0 ? 0 : 100 * ns / whole,
                     part.in_words());
}

}  // namespace

// Some rank is always last. A straggler costs a twentieth of the job, and twice what any other rank does.
std::optional<Finding> find_straggler(const std::vector<Delay>& delays, std::int64_t total_wall_ns) {
  if (delays.empty()) return {};
  const Delay& worst = delays.front();
  if (worst.wait_ns <= total_wall_ns / 20 || (delays.size() > 1 && worst.wait_ns / 2 < delays[1].wait_ns))
    return {};
  return Finding{
      .fault = Fault::Straggler,
      .source = worst.source,
      .function = worst.function,
      .subject = fmt::format("The straggler is rank {}: it comes last to {}, above all to {}", worst.rank,
                             counted(worst.times_last, "collective"), short_name(worst.collective)),
      .count = worst.times_last,
      .cost_ns = worst.wait_ns,
      .rank = worst.rank,
      .detail = in_words(worst.meanwhile)};
}

void CollectivesVisitor::enter(const HostVisit& visit) {
  const HostSpan& span = visit.span;
  if (timeline_.meaning(span.name).host_collective && span.timed)
    add(span.name, 0, visit.step, visit.site, span.start, span.duration);
}

void CollectivesVisitor::gpu(const GpuWork& work) {
  if (timeline_.meaning(work.name).communication && work.timed) {
    add(work.name, work.group, work.launch.step, work.launch.site, work.start, work.duration);
  }
}

void CollectivesVisitor::add(TextId name, TextId group, std::int32_t step, SiteId site, std::int64_t start,
                             std::int64_t duration) {
  const trace::TraceInfo& info = timeline_.info();
  const std::optional<int> rank = timeline_.rank();
  if (!rank) return;
  Collectives::Sequence& sequence =
      collectives_.sequences_[{info.cycle.value_or(0), step == kNoStep ? -1 : timeline_.steps()[step].number,
                               timeline_.text(group), timeline_.text(name)}];
  sequence.latest_rank = *rank;
  sequence.instances.push_back({*rank, duration, duration, timeline_.text(timeline_.site(site).source),
                                timeline_.text(timeline_.site(site).function), start, step});
}

Collectives CollectivesVisitor::finish(const ProcessPath* path) {
  if (path == nullptr) return std::move(collectives_);
  for (auto& [key, sequence] : collectives_.sequences_) {
    for (Collectives::Instance& instance : sequence.instances) {
      const std::int32_t stage = timeline_.steps().empty() ? 0 : instance.step;
      if (stage != kNoStep && stage < std::ssize(path->courses)) instance.course = path->courses[stage];
      if (stage > 0 && stage < std::ssize(path->courses)) instance.course_before = path->courses[stage - 1];
      instance.is_in_first_step = stage == 0 && path->first_step_ns != 0;
      const auto on_path = path->collectives.find(instance.arrival_ns);
      if (on_path == path->collectives.end()) continue;
      instance.paths = 1;
      instance.on_paths_ns = on_path->second;
    }
  }
  return std::move(collectives_);
}

}  // namespace kerntap::analysis
