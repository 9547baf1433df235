// Which line and function of the user's an event belongs to.
#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {

SiteId Timeline::site_id(Site site) {
  const auto [place, added] = site_ids_.try_emplace(pair_key(site.source, site.function), sites_.size());
  if (added) sites_.push_back(site);
  return place->second;
}

// None if the paths leave the recorded line as it is.
std::optional<Site> Timeline::site_by_code_paths(TextId source, trace::FrameId frame) {
  const auto file_of = [&](TextId line) {
    return std::string_view(texts_[line]).substr(0, texts_[line].rfind(':'));
  };
  const bool is_disowned = source != 0 && !asked_.code.is_own(file_of(source)).value_or(true);
  bool is_further_out = false;
  for (const StackFrame& candidate : stack(frame)) {
    if (candidate.source == 0) continue;
    if (candidate.source == source && !is_disowned) return {};
    is_further_out |= candidate.source == source;
    const std::string_view file = file_of(candidate.source);
    if (asked_.code.is_own(file).value_or(is_further_out && !file.starts_with('<') &&
                                          !trace::is_installed_code(file)))
      return Site{candidate.source, texts_.id(short_name(texts_[candidate.name]))};
  }
  return is_disowned ? std::optional(Site{}) : std::nullopt;
}

SiteId Timeline::site_from_stack(TextId source, trace::FrameId frame) {
  const auto [place, added] = sites_by_stack_.try_emplace(pair_key(source, frame));
  if (!added) return place->second;
  if (const auto chosen = asked_.code.empty() ? std::nullopt : site_by_code_paths(source, frame))
    return place->second = site_id(*chosen);
  const auto named = functions_.find(source);
  TextId function = named == functions_.end() ? 0 : named->second;
  for (const StackFrame& candidate : stack(frame)) {
    if (source != 0 && without_folders(texts_[candidate.source]) != without_folders(texts_[source])) continue;
    function = texts_.id(short_name(texts_[candidate.name]));
    break;
  }
  return place->second = site_id({source, function});
}

}  // namespace kerntap::analysis
