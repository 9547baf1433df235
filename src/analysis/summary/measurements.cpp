#include "analysis/summary/measurements.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

Place place_of(const Timeline& timeline, SiteId id) {
  const Site& site = timeline.site(id);
  return {std::string(without_folders(timeline.text(site.source))), timeline.text(site.function)};
}

std::string site_name(const Place& place) {
  const std::string file = place.source.substr(0, place.source.rfind(':'));
  return place.function.empty() ? file : place.function + " in " + file;
}

}  // namespace

Sample& Sample::operator+=(const Sample& other) {
  count += other.count;
  ns += other.ns;
  squared_ns += other.squared_ns;
  longest_ns = std::max(longest_ns, other.longest_ns);
  return *this;
}

// Every rank's steps are samples of their own; a cycle is summed over its processes.
void Samples::merge(const Samples& other) {
  for (const auto& [key, theirs] : other.series) {
    Series& ours = series[key];
    for (const auto& [unit, sample] : theirs.units)
      ours.units[key.unit == Unit::Step ? unit + steps : unit] += sample;
    for (const auto& [place, sample] : theirs.places) ours.places[place] += sample;
  }
  steps += other.steps;
  cycles.insert(other.cycles.begin(), other.cycles.end());
}

void SamplesVisitor::add(Measure measure, std::uint32_t id, std::int32_t step, SiteId site,
                         std::int64_t count, std::int64_t ns) {
  const Sample sample{count, ns, static_cast<double>(ns) * static_cast<double>(ns), ns};
  Collected& collected = collected_[{step == kNoStep ? Unit::Cycle : Unit::Step, measure, id}];
  collected.steps[step] += sample;
  collected.sites[site] += sample;
}

void SamplesVisitor::leave(const HostVisit& visit) {
  const HostSpan& span = visit.span;
  if (visit.module != 0) {
    const bool is_call = timeline_.meaning(span.name).module_call;
    if (is_call || !timeline_.has_gpu_work())
      add(Measure::Module, visit.module, visit.step, 0, is_call ? 1 : 0,
          timeline_.has_gpu_work() ? 0 : visit.exclusive_ns);
  }
  const auto kind = kind_of(span.category);
  if (!kind) return;
  if (timeline_.meaning(span.name).step) {
    if (visit.step == kNoStep) return;
    const StepSpan& step = timeline_.steps()[visit.step];
    if (step.start == span.start)
      add(Measure::Range, span.name, visit.step, 0, 1, step.end - step.start - step.start_up_ns);
    return;
  }
  if (step_number(timeline_.text(span.name))) return;  // a name that no other run need share
  add(static_cast<Measure>(*kind), span.name, visit.step, visit.site, 1,
      kind == Kind::Operator ? visit.self_ns : span.duration);
  if (visit.outermost && timeline_.site(visit.site).source != 0) {
    add(Measure::Site, visit.site, visit.step, visit.site, 1, timeline_.has_gpu_work() ? 0 : span.duration);
  }
}

void SamplesVisitor::gpu(const GpuWork& work) {
  const Launch& launch = work.launch;
  // torch.profiler keeps whatever was still queued when it began, which differs from run to run.
  if (launch.before_trace) return;
  const bool is_kernel = work.category == trace::Category::Kernel;
  add(is_kernel ? Measure::Kernel : Measure::Copy, work.name, launch.step, launch.site, 1, work.duration);
  if (work.category == trace::Category::Copy)
    add(Measure::Bytes, work.name, launch.step, launch.site, work.bytes, 0);
  if (timeline_.site(launch.site).source != 0)
    add(Measure::Site, launch.site, launch.step, launch.site, 0, work.duration);
  // A collective's time is mostly a wait for other ranks.
  if (work.module != 0 && !timeline_.meaning(work.name).communication)
    add(Measure::Module, work.module, launch.step, 0, 0, work.duration);
}

void SamplesVisitor::add_modules_to_parents() {
  const ModuleTree& modules = timeline_.modules();
  for (ModuleId id = modules.size() - 1; id != 0; --id) {
    for (const Unit unit : {Unit::Step, Unit::Cycle}) {
      const auto own = collected_.find({unit, Measure::Module, id});
      if (own == collected_.end()) continue;
      for (auto& [step, sample] : own->second.steps) {
        sample.count = std::max<std::int64_t>(sample.count, 1);  // in a graph, it runs with no call
        if (modules[id].parent == 0) continue;
        collected_[{unit, Measure::Module, modules[id].parent}].steps[step] +=
            {0, sample.ns, sample.squared_ns, sample.longest_ns};
      }
    }
  }
}

Samples SamplesVisitor::finish(std::int64_t cycle) {
  add_modules_to_parents();
  Samples samples{static_cast<std::int64_t>(timeline_.steps().size()), {cycle}, {}};
  for (const auto& [key, collected] : collected_) {
    const auto [unit, measure, id] = key;
    std::string name = measure == Measure::Site     ? site_name(place_of(timeline_, id))
                       : measure == Measure::Module ? timeline_.modules()[id].name
                                                    : timeline_.text(id);
    if (measure == Measure::Range && timeline_.meaning(id).step) name = kWholeStep;
    const bool is_communication = measure == Measure::Kernel && timeline_.meaning(id).communication;
    Series& series = samples.series[{unit, measure, valid_utf8(name), is_communication}];
    for (const auto& [step, sample] : collected.steps)
      series.units[unit == Unit::Step ? step : cycle] += sample;
    for (const auto& [site, sample] : collected.sites) {
      if (site != 0) series.places[place_of(timeline_, site)] += sample;
    }
  }
  return samples;
}

}  // namespace kerntap::analysis
