#include "analysis/summary/totals.hpp"

#include <algorithm>

namespace kerntap::analysis {
namespace {

void merge_line(LineStats& into, const LineStats& line) {
  if (into.function.empty()) into.function = line.function;
  into.gpu.merge(line.gpu);
  into.host.merge(line.host);
}

}  // namespace

std::optional<Kind> kind_of(trace::Category category) {
  switch (category) {
    using enum trace::Category;
    case Kernel:
      return Kind::Kernel;
    case Copy:
    case Memset:
      return Kind::Copy;
    case RuntimeCall:
    case DriverCall:
      return Kind::Call;
    case Operator:
      return Kind::Operator;
    case Range:
      return Kind::Range;
    default:
      return {};
  }
}

void Stats::add(std::int64_t duration, bool trusted) {
  ++count;
  if (!trusted) return;
  ++timed;
  total_ns += duration;
  min_ns = std::min(min_ns, duration);
  max_ns = std::max(max_ns, duration);
}

void Stats::merge(const Stats& other) {
  count += other.count;
  timed += other.timed;
  total_ns += other.total_ns;
  min_ns = std::min(min_ns, other.min_ns);
  max_ns = std::max(max_ns, other.max_ns);
  self_ns += other.self_ns;
  gpu_ns += other.gpu_ns;
  bytes += other.bytes;
}

std::vector<const std::pair<const std::string, LineStats>*> Totals::ranked_lines() const {
  return ranked(
      lines, [this](const LineStats& line) { return std::pair(weight(line).total_ns, line.host.total_ns); });
}

// An operator in today's PyTorch, a range in older ones.
const Stats& Totals::of_region(const std::string& name) const {
  const auto* table =
      std::ranges::find_if(tables, [&](const Table& candidate) { return candidate.contains(name); });
  return table->at(name);
}

void Totals::merge(Totals&& other) {
  for (std::size_t kind = 0; kind < kKindCount; ++kind) {
    tables[kind].merge(other.tables[kind]);  // moves the new names, and leaves the known ones
    for (const auto& [name, stats] : other.tables[kind]) tables[kind][name].merge(stats);
  }
  for (const auto& [key, stats] : other.by_shape) by_shape[key].merge(stats);
  for (const auto& [source, line] : other.lines) merge_line(lines[source], line);
  compiled.merge(other.compiled);
}

void TotalsVisitor::leave(const HostVisit& visit) {
  const HostSpan& span = visit.span;
  const auto kind = kind_of(span.category);
  if (!kind) return;
  const auto add_to = [&](Stats& stats) {
    stats.add(span.duration, span.timed);
    stats.self_ns += visit.self_ns;
  };
  add_to(stats(*kind, span.name));
  if (timeline_.meaning(span.name).compiled_region) {
    compiled_.try_emplace(span.name, Site{timeline_.site(visit.site).source, span.detail});
  } else if (span.detail != 0) {
    add_to(by_shape_[{span.name, span.detail}]);
  }
  if (visit.outermost && timeline_.site(visit.site).source != 0) add_to(by_site_[visit.site].host);
}

void TotalsVisitor::gpu(const GpuWork& work) {
  Stats& named = stats(work.category == trace::Category::Kernel ? Kind::Kernel : Kind::Copy, work.name);
  named.add(work.duration, work.timed);
  named.bytes += work.bytes;
  if (timeline_.site(work.launch.site).source != 0)
    by_site_[work.launch.site].gpu.add(work.duration, work.timed);
  gpu_by_scope_[work.launch.scope] += work.duration;
}

// An operator that encloses itself is credited once.
void TotalsVisitor::credit_scopes() {
  std::vector<TextId> credited;
  for (const auto& [innermost, ns] : gpu_by_scope_) {
    credited.clear();
    for (ScopeId id = innermost; id != 0; id = timeline_.scopes()[id].parent) {
      const Scope& scope = timeline_.scopes()[id];
      const auto kind = kind_of(scope.category);
      if (!kind || std::ranges::find(credited, scope.name) != credited.end()) continue;
      credited.push_back(scope.name);
      stats(*kind, scope.name).gpu_ns += ns;
      const auto shaped = by_shape_.find({scope.name, scope.shapes});
      if (shaped != by_shape_.end()) shaped->second.gpu_ns += ns;
    }
  }
}

Totals TotalsVisitor::finish() {
  credit_scopes();
  Totals totals;
  for (const auto& [key, stats] : by_name_)
    totals.tables[key >> 32U][timeline_.text(static_cast<TextId>(key))] = stats;
  for (const auto& [key, stats] : by_shape_) {
    totals.by_shape[{timeline_.text(key.first), timeline_.text(key.second)}] = stats;
  }
  for (auto& [id, line] : by_site_) {
    const Site& site = timeline_.site(id);
    line.function = timeline_.text(site.function);
    merge_line(totals.lines[timeline_.text(site.source)], line);
  }
  for (const auto& [name, site] : compiled_) {
    totals.compiled[timeline_.text(name)] = {timeline_.text(site.function), timeline_.text(site.source)};
  }
  return totals;
}

}  // namespace kerntap::analysis
