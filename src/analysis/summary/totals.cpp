#include "analysis/summary/totals.hpp"

#include <algorithm>

namespace kerntap::analysis {

void LineStats::merge(const LineStats& other) {
  if (function.empty()) function = other.function;
  gpu.merge(other.gpu);
  host.merge(other.host);
}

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
  for (const auto& [source, line] : other.lines) lines[source].merge(line);
  compiled.merge(other.compiled);
  without_line.merge(other.without_line);
  gpu_outside_operators_ns += other.gpu_outside_operators_ns;
  gpu_outside_ranges_ns += other.gpu_outside_ranges_ns;
}

void TotalsVisitor::leave(const HostVisit& visit) {
  HostSpan span = visit.span;
  const auto kind = kind_of(span.category);
  if (!kind) return;
  if (timeline_.meaning(span.name).step && visit.step != kNoStep) {
    step_names_[visit.step] = pair_key(static_cast<std::uint32_t>(*kind), span.name);
    span.duration -= timeline_.steps()[visit.step].start_up_ns;
  }
  const auto add_to = [&](Stats& stats) {
    if (visit.continued) {
      stats.total_ns += span.duration;
    } else {
      stats.add(span.duration, span.timed);
    }
    stats.self_ns += visit.self_ns;
  };
  add_to(stats(*kind, span.name));
  if (timeline_.meaning(span.name).compiled_region) {
    compiled_.try_emplace(span.name, Site{timeline_.site(visit.site).source, span.detail});
  } else if (span.detail != 0) {
    add_to(by_shape_[{span.name, span.detail}]);
  }
  if (visit.outermost) add_to(line_at(visit.site).host);
}

void TotalsVisitor::gpu(const GpuWork& work) {
  Stats& named = stats(work.category == trace::Category::Kernel ? Kind::Kernel : Kind::Copy, work.name);
  named.add(work.duration, work.timed);
  named.bytes += work.bytes;
  line_at(work.launch.site).gpu.add(work.duration, work.timed);
  if (!timeline_.is_start_up(work.launch.step, work.launch.correlation != 0 ? work.launch.start : work.start))
    gpu_by_step_[work.launch.step] += work.duration;
  gpu_by_scope_[work.launch.scope] += work.duration;
}

// An operator that encloses itself is credited once.
void TotalsVisitor::credit_scopes(Totals& totals) {
  for (const auto& [step, key] : step_names_) by_name_[key].gpu_ns += gpu_by_step_[step];
  std::vector<TextId> credited;
  for (const auto& [innermost, ns] : gpu_by_scope_) {
    credited.clear();
    bool in_operator = false;
    bool in_range = false;
    for (ScopeId id = innermost; id != 0; id = timeline_.scopes()[id].parent) {
      const Scope& scope = timeline_.scopes()[id];
      const auto kind = kind_of(scope.category);
      in_operator |= kind == Kind::Operator;
      in_range |= kind == Kind::Range;
      if (!kind || std::ranges::find(credited, scope.name) != credited.end()) continue;
      credited.push_back(scope.name);
      stats(*kind, scope.name).gpu_ns += ns;
      const auto shaped = by_shape_.find({scope.name, scope.shapes});
      if (shaped != by_shape_.end()) shaped->second.gpu_ns += ns;
    }
    totals.gpu_outside_operators_ns += in_operator ? 0 : ns;
    totals.gpu_outside_ranges_ns += in_range ? 0 : ns;
  }
}

Totals TotalsVisitor::finish() {
  Totals totals;
  credit_scopes(totals);
  totals.without_line = without_line_;
  for (const auto& [key, stats] : by_name_)
    totals.tables[key >> 32U][timeline_.text(static_cast<TextId>(key))] = stats;
  for (const auto& [key, stats] : by_shape_) {
    totals.by_shape[{timeline_.text(key.first), timeline_.text(key.second)}] = stats;
  }
  for (auto& [id, line] : by_site_) {
    const Site& site = timeline_.site(id);
    line.function = timeline_.text(site.function);
    totals.lines[timeline_.text(site.source)].merge(line);
  }
  for (const auto& [name, site] : compiled_) {
    totals.compiled[timeline_.text(name)] = {timeline_.text(site.function), timeline_.text(site.source)};
  }
  return totals;
}

}  // namespace kerntap::analysis
