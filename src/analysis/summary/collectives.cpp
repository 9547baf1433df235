#include "analysis/summary/collectives.hpp"

#include <fmt/format.h>

#include "support/text.hpp"

namespace kerntap::analysis {

void Collectives::merge(const Collectives& other) {
  for (const auto& [key, theirs] : other.sequences_) {
    const auto [place, added] = sequences_.try_emplace(key, theirs);
    if (added) continue;
    Sequence& ours = place->second;
    ours.aligned &= theirs.aligned && theirs.instances.size() == ours.instances.size() &&
                    std::exchange(ours.latest_rank, theirs.latest_rank) != theirs.latest_rank;
    if (!ours.aligned) continue;
    ours.ranks += theirs.ranks;
    for (std::size_t i = 0; i < ours.instances.size(); ++i) {
      const std::int64_t total = ours.instances[i].total_ns + theirs.instances[i].total_ns;
      if (theirs.instances[i].least_ns < ours.instances[i].least_ns) ours.instances[i] = theirs.instances[i];
      ours.instances[i].total_ns = total;
    }
  }
}

std::uint64_t Collectives::matched() const {
  std::uint64_t count = 0;
  for (const auto& [key, sequence] : sequences_) {
    if (sequence.aligned && sequence.ranks > 1) count += sequence.instances.size();
  }
  return count;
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
      .cost_ns = worst.wait_ns};
}

void CollectivesVisitor::enter(const HostVisit& visit) {
  const HostSpan& span = visit.span;
  if (timeline_.meaning(span.name).host_collective && span.timed)
    add(span.name, 0, visit.step, visit.site, span.duration);
}

void CollectivesVisitor::gpu(const GpuWork& work) {
  if (timeline_.meaning(work.name).communication && work.timed) {
    add(work.name, work.group, work.launch.step, work.launch.site, work.duration);
  }
}

void CollectivesVisitor::add(TextId name, TextId group, std::int32_t step, SiteId site,
                             std::int64_t duration) {
  const trace::TraceInfo& info = timeline_.info();
  const std::optional<int> rank = timeline_.rank();
  if (!rank) return;
  Collectives::Sequence& sequence =
      collectives_.sequences_[{info.cycle.value_or(0), step == kNoStep ? -1 : timeline_.steps()[step].number,
                               timeline_.text(group), timeline_.text(name)}];
  sequence.latest_rank = *rank;
  sequence.instances.push_back({*rank, duration, duration, timeline_.text(timeline_.site(site).source),
                                timeline_.text(timeline_.site(site).function)});
}

}  // namespace kerntap::analysis
