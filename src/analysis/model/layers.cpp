#include "analysis/model/layers.hpp"

#include <algorithm>
#include <cmath>

#include "support/ranked.hpp"

namespace kerntap::analysis {
namespace {

constexpr double kOddFactor = 1.5;
constexpr double kAlike = 0.3;
constexpr std::int64_t kOddShare = 50;  // of the time in all modules
constexpr std::size_t kFewBlocks = 3;
constexpr std::size_t kFewLeaves = 4;  // three layers of a perceptron differ as a rule
constexpr std::uint64_t kFewHostCalls = 3;
constexpr double kColdCachesNs = 500'000;  // what they may add to each call of the first layer

std::string_view label_of(std::string_view name, std::string_view parent) {
  return name.substr(parent.empty() ? 0 : std::min(parent.size() + 1, name.size()));
}

// "blocks.*" for "blocks.2", and "Block_*" for "Block_2". A name such as "linear2" is no repeat.
std::string pattern_of(std::string_view label) {
  const std::size_t last = label.find_last_not_of("0123456789");
  if (last == std::string_view::npos) return "*";
  const bool is_numbered = last + 1 < label.size() && (label[last] == '.' || label[last] == '_');
  return is_numbered ? std::string(label.substr(0, last + 1)) + '*' : std::string(label);
}

class TreeFolder {
 public:
  using Entry = const std::pair<const std::string, Layer>*;

  explicit TreeFolder(const Layers& layers) : on_gpu_(layers.have_gpu_work()) {
    for (const auto& entry : layers.by_name) {
      if (entry.first != entry.second.parent) children_[entry.second.parent].push_back(&entry);
    }
  }

  // The children of all these parents, joined by their labels.
  void add_children(const std::vector<std::string_view>& parents, std::size_t depth) {
    struct Group {
      LayerRow row;
      std::vector<std::string_view> members;
    };
    std::map<std::pair<std::string, std::string>, Group> groups;
    for (const std::string_view parent : parents) {
      std::map<std::string, std::size_t> repeats;
      for (const Entry entry : children_[parent]) ++repeats[pattern_of(label_of(entry->first, parent))];
      for (const Entry entry : children_[parent]) {
        const auto& [name, layer] = *entry;
        const std::string label(label_of(name, parent));
        const bool is_odd = layer.is_odd && parents.size() == 1;
        std::string pattern = pattern_of(label);
        // GPT-2's ln_1 and ln_2 are two attributes, whereas torch.profiler numbers every instance.
        const bool is_attribute =
            pattern.ends_with("_*") && pattern != layer.class_name + "_*" && repeats[pattern] < kFewBlocks;
        if (is_odd || depth == 0 || is_attribute) pattern = label;
        auto& [row, members] = groups[{pattern, layer.class_name}];
        row = {members.empty() || row.label == label ? label : pattern,
               layer.class_name,
               depth,
               row.instances + 1,
               row.stats,
               is_odd};
        row.stats.merge(layer.stats);
        members.push_back(name);
      }
    }
    for (const auto* entry : ranked(groups, [&](const Group& group) {
           return std::pair(on_gpu_ ? group.row.stats.gpu_ns() : 0, group.row.stats.host_ns());
         })) {
      rows.push_back(entry->second.row);
      add_children(entry->second.members, depth + 1);
    }
  }

  std::vector<LayerRow> rows;

 private:
  bool on_gpu_;
  std::map<std::string_view, std::vector<Entry>> children_;
};

double lower_median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

}  // namespace

void LayerStats::add_child(const LayerStats& child) {
  forward_ns += child.forward_ns;
  backward_ns += child.backward_ns;
  gpu_forward_ns += child.gpu_forward_ns;
  gpu_backward_ns += child.gpu_backward_ns;
  gpu_graph_ns += child.gpu_graph_ns;
  communication_ns += child.communication_ns;
  path_ns += child.path_ns;
  costed_calls += child.costed_calls;
  flops += child.flops;
  bytes += child.bytes;
}

void LayerStats::merge(const LayerStats& other) {
  add_child(other);
  count += other.count;
  compiled |= other.compiled;
}

void Layers::merge(const Layers& other) {
  for (const auto& [name, layer] : other.by_name) {
    const auto [place, added] = by_name.try_emplace(name, layer);
    if (added) continue;
    place->second.stats.merge(layer.stats);
    place->second.is_odd |= layer.is_odd;
  }
}

void Layers::add_path_time(const ModuleTree& tree, ModuleId module, std::int64_t ns) {
  for (; module != 0 && ns != 0; module = tree[module].parent) {
    if (const auto found = by_name.find(tree[module].name); found != by_name.end())
      found->second.stats.path_ns += ns;
  }
}

bool Layers::have_gpu_work() const {
  return std::ranges::any_of(by_name, [](const auto& entry) { return entry.second.stats.gpu_ns() != 0; });
}

std::vector<LayerRow> Layers::tree() const {
  TreeFolder folder(*this);
  folder.add_children({""}, 0);
  return std::move(folder.rows);
}

LayersVisitor::Measured& LayersVisitor::at(ModuleId module) {
  if (module >= modules_.size()) modules_.resize(module + 1);
  return modules_[module];
}

void LayersVisitor::leave(const HostVisit& visit) {
  if (visit.module == 0) return;
  const HostSpan& span = visit.span;
  Measured& measured = at(visit.module);
  LayerStats& stats = measured.stats;
  (visit.in_backward ? stats.backward_ns : stats.forward_ns) += visit.exclusive_ns;
  const Meaning& meaning = timeline_.meaning(span.name);
  stats.compiled |= meaning.compiled_region;
  if (visit.outermost && !visit.in_backward && !timeline_.has_gpu_work())
    by_site_[pair_key(visit.module, visit.site)] += span.duration;
  if (visit.continued) return;
  if (meaning.module_call && span.category == trace::Category::PythonFunction) {
    ++stats.count;
    if (!visit.in_backward && !span.unfinished)
      measured.shortest_call_ns = std::min(measured.shortest_call_ns, span.duration);
  }
  if (visit.is_costed) {
    const Cost& cost = timeline_.costs()[visit.cost - 1].cost;
    ++stats.costed_calls;
    stats.flops += cost.flops;
    stats.bytes += cost.bytes;
  }
}

void LayersVisitor::gpu(const GpuWork& work) {
  if (work.module == 0) return;
  LayerStats& stats = at(work.module).stats;
  const bool in_backward = timeline_.scopes()[work.launch.scope].in_backward;
  (work.has_captured_module ? stats.gpu_graph_ns
   : in_backward            ? stats.gpu_backward_ns
                            : stats.gpu_forward_ns) += work.duration;
  if (timeline_.meaning(work.name).communication) stats.communication_ns += work.duration;
  if (!in_backward) by_site_[pair_key(work.module, work.launch.site)] += work.duration;
}

SiteId LayersVisitor::main_site(ModuleId module) const {
  std::map<SiteId, std::int64_t> sites;
  for (const auto& [key, ns] : by_site_) {
    if (timeline_.modules().is_within(key >> 32U, module)) sites[static_cast<SiteId>(key)] += ns;
  }
  return sites.empty() ? 0 : ranked(sites, std::identity{}).front()->first;
}

// A collective's time is mostly a wait for other ranks. On the host, warm-up and a busy machine only add
// time, so there a layer's fastest call must be slow too.
void LayersVisitor::find_odd_among(const std::vector<ModuleId>& siblings) {
  const bool on_gpu = timeline_.has_gpu_work();
  const auto time_of = [&](ModuleId id) {
    const LayerStats& stats = modules_[id].stats;
    return static_cast<double>(on_gpu ? stats.gpu_ns() - stats.communication_ns : stats.host_ns());
  };
  const auto steady_time_of = [&](ModuleId id) {
    const auto calls = static_cast<double>(std::max<std::uint64_t>(modules_[id].stats.count, 1));
    return on_gpu ? time_of(id) / calls : static_cast<double>(modules_[id].shortest_call_ns);
  };
  std::vector<double> times;
  std::vector<double> steady_times;
  for (const ModuleId id : siblings) {
    if (!on_gpu && modules_[id].stats.count < kFewHostCalls) return;
    times.push_back(time_of(id));
    steady_times.push_back(steady_time_of(id));
  }
  const double usual = lower_median(times);
  const double usual_steady = lower_median(steady_times);
  for (const ModuleId id : siblings) {
    const double excess = steady_time_of(id) - usual_steady;
    if (usual <= 0 || time_of(id) < kOddFactor * usual || steady_time_of(id) < kOddFactor * usual_steady ||
        time_of(id) - usual < time_of(0) / kOddShare || (!on_gpu && excess < kColdCachesNs))
      continue;
    const double tolerance = kAlike * std::max(usual_steady, excess / 2);
    const auto is_alike = [&](double time) { return std::abs(time - usual_steady) <= tolerance; };
    if (2 * std::ranges::count_if(steady_times, is_alike) <= std::ssize(siblings)) continue;
    odd_.push_back({id, siblings.size() - 1, std::llround(time_of(id)), std::llround(usual), main_site(id)});
  }
}

Layers LayersVisitor::finish() {
  const ModuleTree& tree = timeline_.modules();
  modules_.resize(tree.size());
  Layers layers;
  std::map<std::tuple<ModuleId, std::string, std::string_view>, std::vector<ModuleId>> siblings;
  for (ModuleId id = tree.size() - 1; id != 0; --id) {
    const Module& module = tree[id];
    const Measured& measured = modules_[id];
    if (measured.stats.count == 0 && measured.stats.host_ns() == 0 && measured.stats.gpu_ns() == 0) continue;
    modules_[module.parent].stats.add_child(measured.stats);
    modules_[module.parent].has_children = true;
    const std::string& parent = tree[module.parent].name;
    layers.by_name.try_emplace(module.name, Layer{parent, module.class_name})
        .first->second.stats.merge(measured.stats);
    // torch.profiler numbers an attention's projections as it does repeated layers.
    if (module.parent != 0 && (module.has_path || measured.has_children))
      siblings[{module.parent, pattern_of(label_of(module.name, parent)), module.class_name}].push_back(id);
  }
  for (const auto& [place, group] : siblings) {
    if (group.size() >= (modules_[group.front()].has_children ? kFewBlocks : kFewLeaves))
      find_odd_among(group);
  }
  for (const OddLayer& odd : odd_) layers.by_name.at(tree[odd.module].name).is_odd = true;
  return layers;
}

}  // namespace kerntap::analysis
