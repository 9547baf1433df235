#include "analysis/path/labels.hpp"

#include <fmt/format.h>

namespace kerntap::analysis {

std::size_t Labels::Hash::operator()(const Label& label) const noexcept {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  std::uint64_t hash = pair_key(label.name, label.site) * kOdd + pair_key(label.scope, label.lane.index);
  hash = (hash * kOdd + pair_key(label.before, label.after)) * kOdd +
         pair_key(label.module, static_cast<std::uint32_t>(label.cause));
  return hash ^ hash >> 29U;
}

LabelId Labels::id(const Label& label) {
  const auto [place, added] = ids_.try_emplace(label, size());
  if (added) labels_.push_back(label);
  return place->second;
}

std::string Labels::name_of(const Label& label) const {
  const auto brief = [&](TextId id) { return without_folders(timeline_.text(id)); };
  if (label.before != 0 && label.after != 0)
    return fmt::format("after {} and before {}", brief(label.before), brief(label.after));
  if (label.before != 0) return fmt::format("after {}", brief(label.before));
  if (label.after != 0) return fmt::format("before {}", brief(label.after));
  if (label.name == 0 && is_silence(label.cause)) return "outside any operator";
  return timeline_.text(label.name);
}

Part Labels::part(LabelId id) const {
  const Label& label = labels_[id];
  const Site& site = timeline_.site(label.site);
  return {label.cause, name_of(label), timeline_.text(site.source), timeline_.text(site.function)};
}

}  // namespace kerntap::analysis
