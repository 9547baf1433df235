#include "analysis/summary/model_findings.hpp"

#include <fmt/format.h>

#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kNamedHolders = 3;

std::string size_text(std::int64_t bytes) { return readable_size(static_cast<double>(bytes)); }

Finding at_site(Fault fault, const Timeline& timeline, SiteId id) {
  const Site& site = timeline.site(id);
  return {.fault = fault,
          .source = timeline.text(site.source),
          .function = timeline.text(site.function),
          .subject = {},
          .rank = timeline.rank()};
}

Finding at_holder(Fault fault, const Holder& holder, std::optional<int> rank) {
  return {.fault = fault,
          .source = holder.source,
          .function = holder.function,
          .subject = {},
          .bytes = holder.bytes,
          .rank = rank,
          .module = holder.module};
}

Finding out_of_memory(const std::string& device, const FailedRequest& failure) {
  Finding finding = at_holder(Fault::OutOfMemory, failure.request, failure.rank);
  finding.subject = device;
  finding.count = failure.count;
  finding.detail = fmt::format("{} was allocated", size_text(failure.allocated));
  if (failure.reserved)
    finding.detail += fmt::format(", and PyTorch had reserved {}", size_text(*failure.reserved));
  std::vector<std::string> holders;
  for (const Holder& holder :
       std::span(failure.holders).first(std::min(failure.holders.size(), kNamedHolders)))
    holders.push_back(fmt::format("{} by {}", size_text(holder.bytes), holder.place()));
  if (!holders.empty()) finding.detail += fmt::format(". Held: {}", fmt::join(holders, ", "));
  return finding;
}

}  // namespace

void add_odd_layers(const Timeline& timeline, const std::vector<OddLayer>& layers,
                    std::vector<Finding>& findings) {
  for (const OddLayer& odd : layers) {
    Finding finding = at_site(Fault::OddLayer, timeline, odd.site);
    finding.module = finding.subject = timeline.modules()[odd.module].name;
    finding.count = 1;
    finding.cost_ns = odd.ns - odd.usual_ns;
    const double factor = static_cast<double>(odd.usual_ns) / static_cast<double>(odd.ns);
    finding.detail = fmt::format("Its {} time is {:.1f} times that of the {} others",
                                 timeline.has_gpu_work() ? "GPU" : "host", 1 / factor, odd.peers);
    finding.cure = [&timeline, factor, odd](TextId name, SiteId, ModuleId module) {
      const bool is_scaled = !timeline.has_gpu_work() || timeline.is_kernel_name(name);
      return is_scaled && timeline.modules().is_within(module, odd.module) ? static_cast<float>(factor) : 1;
    };
    findings.push_back(std::move(finding));
  }
}

void add_shortfalls(const Timeline& timeline, std::vector<Shortfall> shortfalls,
                    std::vector<Finding>& findings) {
  constexpr std::array kFaults = {Fault::Fp32Products, Fault::UnalignedSizes, Fault::FarFromBound};
  for (Shortfall& shortfall : shortfalls) {
    Finding finding = at_site(kFaults[static_cast<std::size_t>(shortfall.kind)], timeline, shortfall.site);
    const CostedCall& call = shortfall.longest;
    finding.subject = shortfall.kind == Shortfall::Kind::Unaligned ? std::to_string(call.cost.unaligned)
                                                                   : timeline.text(call.name);
    finding.count = shortfall.calls;
    finding.cost_ns = shortfall.ns;
    finding.detail = fmt::format(
        "{} on {} reaches {:.0f}% of its {} bound", timeline.text(call.name), timeline.text(call.shapes),
        shortfall.throughput.percent_of_bound().value_or(0), shortfall.throughput.bound());
    finding.cure = [factors = std::move(shortfall.factors)](TextId name, SiteId site, ModuleId) {
      const auto found = factors.find(pair_key(name, site));
      return found == factors.end() ? 1 : found->second;
    };
    findings.push_back(std::move(finding));
  }
}

void add_memory_findings(const Pools& pools, std::vector<Finding>& findings) {
  for (const auto* entry : pools.in_order()) {
    const auto& [key, pool] = *entry;
    if (pool.failure) findings.insert(findings.begin(), out_of_memory(pools.name(key), *pool.failure));
    for (const Growth& growth : pool.growth) {
      if (!growth.is_leak) continue;
      Finding& leak = findings.emplace_back(at_holder(Fault::Leak, growth.line, growth.rank));
      leak.subject = pools.name(key);
      leak.count = growth.steps;
      if (!growth.line.operator_name.empty()) {
        leak.detail = fmt::format("Most of it comes from {}{}", growth.line.operator_name,
                                  growth.line.module.empty() ? "" : " in " + growth.line.module);
      }
    }
  }
}

}  // namespace kerntap::analysis
