// Bounds the names of ranges. A server may put a request's id in each, and every table would hold them all.
//
// Each rule asks only whether a number of distinct names was passed, so the order of events changes nothing.
#include <algorithm>

#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kMostOfOnePattern = 100;
constexpr std::string_view kOtherRanges = "(other ranges)";

}  // namespace

// A name that is met late is folded at once, and never stored.
TextId Timeline::range_name_id(std::string_view name, std::int64_t duration) {
  std::optional<TextId> id = texts_.find(name);
  if (!id || *id >= range_names_.size() || !range_names_[*id].is_met) {
    if (step_number(name) || name == asked_.step_name || compilation_number(name)) return name_id(name);
    const std::string pattern = without_ids(name);
    const TextId pattern_id = pattern == name ? 0 : texts_.id(pattern);
    const bool is_crowded = pattern_id != 0 && ++pattern_sizes_[pattern_id] > kMostOfOnePattern;
    const bool folds = ++distinct_ranges_ > asked_.most_names && is_crowded;
    id = name_id(folds ? pattern : name);
    if (*id >= range_names_.size()) range_names_.resize(*id + 1);
    range_names_[*id].is_met = true;
    if (!folds) range_names_[*id].pattern = pattern_id;
  }
  range_names_[*id].ns += duration;
  return *id;
}

void Timeline::fold_names() {
  if (distinct_ranges_ <= asked_.most_names) return;
  std::vector<TextId> folded(texts_.size());
  std::unordered_map<TextId, std::int64_t> times;  // of the names that remain
  for (TextId id = 0; id < range_names_.size(); ++id) {
    const RangeName& name = range_names_[id];
    if (!name.is_met) continue;
    const bool folds = name.pattern != 0 && pattern_sizes_[name.pattern] > kMostOfOnePattern;
    folded[id] = folds ? name_id(texts_[name.pattern]) : id;
    times[folded[id]] += name.ns;
    has_folded_names_ |= folds;
  }
  // Names that share no pattern: the longest in time stay, and those that mean something.
  std::vector<std::pair<std::int64_t, TextId>> ranking;
  for (const auto& [id, ns] : times) {
    if (meanings_[id].activity == Activity::Outside) ranking.emplace_back(ns, id);
  }
  std::vector<bool> is_left_over(folded.size());
  if (ranking.size() > asked_.most_names) {
    const auto cut = ranking.begin() + static_cast<std::ptrdiff_t>(asked_.most_names);
    std::ranges::nth_element(ranking, cut, [&](const auto& a, const auto& b) {
      return a.first != b.first ? a.first > b.first : texts_[a.second] < texts_[b.second];
    });
    for (auto rest = cut; rest != ranking.end(); ++rest) is_left_over[rest->second] = true;
    has_folded_names_ = true;
  }
  const TextId others = name_id(kOtherRanges);
  names_met_.resize(texts_.size());
  for (TextId id = 0; id < folded.size(); ++id) {
    if (folded[id] == 0) folded[id] = id;
    if (is_left_over[folded[id]]) folded[id] = others;
    if (folded[id] != id) names_met_[folded[id]].merge(std::exchange(names_met_[id], {}));
  }
  folded_names_ = std::move(folded);
}

}  // namespace kerntap::analysis
