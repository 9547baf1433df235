#include "analysis/path/rerun.hpp"

#include <algorithm>
#include <array>

namespace kerntap::analysis {
namespace {

constexpr std::size_t kAtOnce = 4;
constexpr double kHandOverNs = 200'000;  // for a batch that is ready

// How much later than measured a node ends, in each scenario. With no change, all are exactly 0.
using Shifts = std::array<double, kAtOnce>;
using Rescales = std::array<Rescale, kAtOnce>;

double shift_of(const Node& node, double critical, double other, Rescale own, Rescale lead) {
  const auto duration = static_cast<double>(node.end - node.start);
  const double scaled = duration * (own.factor - 1);
  if (node.kind == Node::Kind::Paced)
    return own.factor != 1 ? critical + scaled : std::max(critical - (duration - kHandOverNs), other);
  critical += static_cast<double>(node.lead_ns) * (lead.factor - 1);
  other -= static_cast<double>(node.slack_ns);
  if (node.other == 0 || (!own.waits && node.kind == Node::Kind::AwaitsOther)) return critical + scaled;
  if (!own.waits && node.kind == Node::Kind::AwaitsCritical) return other + scaled;
  return std::max(critical, other) + scaled;
}

// What is added to all stages, and to the first.
std::pair<Shifts, Shifts> rerun(const std::vector<Rescales>& changes, Dependencies& graph) {
  SpillTable<Shifts> shifts(scratch_folder());
  for (NodeId id = 1; id < graph.size; ++id) {
    const Node node = graph.nodes.get(id);
    const Shifts critical = node.critical != 0 ? shifts.get(node.critical) : Shifts{};
    const Shifts other = node.other != 0 ? shifts.get(node.other) : Shifts{};
    Shifts& own = shifts.edit(id);
    for (std::size_t i = 0; i < kAtOnce; ++i)
      own[i] = shift_of(node, critical[i], other[i], changes[node.label][i], changes[node.lead_label][i]);
  }

  const auto shifts_at = [&](NodeId id, std::int64_t time) {
    const Node node = graph.nodes.get(id);
    const auto rest = static_cast<double>(std::max<std::int64_t>(node.end - std::max(time, node.start), 0));
    Shifts at = shifts.get(id);
    for (std::size_t i = 0; i < kAtOnce; ++i) at[i] -= rest * (changes[node.label][i].factor - 1);
    return at;
  };
  Shifts added{};
  Shifts added_to_first{};
  for (const Stage& stage : graph.stages) {
    const Shifts first = shifts_at(stage.first, stage.start);
    const Shifts last = shifts_at(stage.last, stage.end);
    for (std::size_t i = 0; i < kAtOnce; ++i)
      added[i] += std::max(last[i] - first[i], static_cast<double>(stage.start - stage.end));
    if (&stage == graph.stages.data()) added_to_first = added;
  }
  if (graph.gpu_done == 0) return {added, added_to_first};
  const Stage& ending = graph.stages.back();
  const auto backlog = static_cast<double>(graph.nodes.get(graph.gpu_done).end - ending.end);
  const Shifts gpu = shifts.get(graph.gpu_done);
  const Shifts host = shifts.get(ending.last);
  for (std::size_t i = 0; i < kAtOnce; ++i)
    added[i] += std::max(backlog + gpu[i] - host[i] - std::max(backlog, 0.0), 0.0);
  return {added, added_to_first};
}

}  // namespace

std::vector<Gain> savings_of(std::span<const Scenario> scenarios, Dependencies& graph, const Labels& labels) {
  const auto saved = [](double added) {
    constexpr auto kLongest = static_cast<double>(trace::kLongestSpan);
    return static_cast<std::int64_t>(std::clamp(-added, -kLongest, kLongest));
  };
  std::vector<Gain> savings;
  while (savings.size() < scenarios.size()) {
    const auto batch =
        scenarios.subspan(savings.size(), std::min(kAtOnce, scenarios.size() - savings.size()));
    std::vector<Rescales> changes(labels.size());
    for (LabelId id = 1; id < labels.size(); ++id) {
      for (std::size_t i = 0; i < batch.size(); ++i) changes[id][i] = batch[i](labels[id]);
    }
    const auto [added, added_to_first] = rerun(changes, graph);
    for (std::size_t i = 0; i < batch.size(); ++i)
      savings.push_back({saved(added[i]), saved(added_to_first[i])});
  }
  return savings;
}

}  // namespace kerntap::analysis
