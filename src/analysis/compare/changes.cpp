#include "analysis/compare/changes.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/json_text.hpp"

namespace kerntap::analysis {
namespace {

constexpr double kRounding = 1e-9;
constexpr std::size_t kMostSources = 3;
constexpr double kMostOfAChange = 0.75;
constexpr int kDiffSchema = 1;

using Places = std::map<Place, PlaceShare>;

bool nearly_equal(double a, double b) { return std::abs(a - b) <= kRounding * std::max(a, b); }

// Lines move when code is edited. So within a function, each old line is paired with the same line if its
// count held, or else with a line of that count. What finds no partner is new.
std::vector<Place> unexplained(const Places& before, const Places& after, bool& all_new) {
  using Peers = std::pair<std::string, std::int64_t>;  // a function, and a count in thousandths
  const auto peers = [](const Place& place, const PlaceShare& share) {
    return Peers{place.source.substr(0, place.source.rfind(':')) + place.function,
                 std::llround(share.count * 1000)};
  };
  const auto held = [](const Places& others, const Place& place, const PlaceShare& share) {
    const auto other = others.find(place);
    return other != others.end() && nearly_equal(other->second.count, share.count);
  };
  std::map<Peers, int> surplus;
  std::map<std::string, double> growth;
  for (const auto& [places, sign] : {std::pair(&before, -1), std::pair(&after, 1)}) {
    for (const auto& [place, share] : *places) {
      surplus[peers(place, share)] += sign;
      growth[peers(place, share).first] += sign * share.count;
    }
  }
  std::vector<Place> found;
  all_new = true;
  for (const auto* entry : ranked(after, &PlaceShare::count)) {
    const auto& [place, share] = *entry;
    const Peers key = peers(place, share);
    if (held(before, place, share) || surplus[key] <= 0 || growth[key.first] <= kRounding) continue;
    found.push_back(place);
    all_new &= growth[key.first] >= share.count * (1 - kRounding);
  }
  return found;
}

std::string count_text(Measure measure, double count) {
  if (measure == Measure::Bytes) return fmt::format("{:.0f}", count);
  return count == std::floor(count) ? fmt::format("{:.0f}", count) : fmt::format("{:.2f}", count);
}

class Comparison {
 public:
  Comparison(const Profile& before, const Profile& after, double count_threshold, const TimeJudge& times)
      : before_(before), after_(after), count_threshold_(count_threshold), times_(times) {}

  void compare(const MetricKey& key, const Metric& before, const Metric& after,
               std::vector<Change>& changes) {
    const bool same = same_units(before_, after_, key.unit);
    std::vector<Direction> directions;
    if (count_rose(before.counts, after.counts, same, count_threshold_)) {
      directions.push_back(before.counts.most == 0 ? Direction::Added : Direction::More);
    } else if (count_rose(after.counts, before.counts, same, count_threshold_)) {
      directions.push_back(after.counts.most == 0 ? Direction::Removed : Direction::Fewer);
    }
    if (times_.moved(key, before, after))
      directions.push_back(after.ns > before.ns ? Direction::Slower : Direction::Faster);
    for (const Direction direction : directions) {
      Change& change = changes.emplace_back(Change{key, direction, before, after, {}, {}});
      const std::string name = key.measure == Measure::Kernel ? short_name(key.name) : key.name;
      change.message = name + ": " + (change.is_of_time() ? describe_time(change) : describe_count(change));
    }
  }

 private:
  [[nodiscard]] std::string_view per(Unit unit) const {
    return unit == Unit::Step ? "per step" : after_.has_steps() ? "per cycle outside steps" : "per cycle";
  }

  static std::string name_places(Change& change, std::string_view lead, const std::vector<Place>& places) {
    std::vector<std::string> names;
    for (const Place& place : std::span(places).first(std::min(places.size(), kMostSources))) {
      names.push_back(place.source.empty() ? "in " + place.function : "at " + place.source);
      if (!place.source.empty()) change.sources.push_back(place.source);
    }
    if (places.size() > kMostSources)
      names.push_back(fmt::format("at {} more", places.size() - kMostSources));
    return names.empty() ? "" : fmt::format(", {}{}", lead, fmt::join(names, " or "));
  }

  std::string describe_time(Change& change) const {
    std::vector<Place> costliest;
    if (!change.after.places.empty())
      costliest.push_back(ranked(change.after.places, &PlaceShare::ns).front()->first);
    return fmt::format("{} to {} {} ({:+.0f}%){}", readable_time(change.before.ns),
                       readable_time(change.after.ns), per(change.key.unit),
                       100 * (change.after.ns / change.before.ns - 1),
                       name_places(change, change.after.places.size() > 1 ? "mostly " : "", costliest));
  }

  std::string describe_count(Change& change) const {
    const Counts& before = change.before.counts;
    const Counts& after = change.after.counts;
    const bool rose = change.is_worse();
    const bool usual = rose ? after.low_median > before.high_median : after.high_median < before.low_median;
    const auto shown = [&](const Counts& counts) {
      return count_text(change.key.measure, usual ? counts.high_median : counts.mean);
    };
    bool all_new = false;
    const std::vector<Place> places = rose ? unexplained(change.before.places, change.after.places, all_new)
                                           : unexplained(change.after.places, change.before.places, all_new);
    const std::string_view lead = rose ? (all_new ? "new " : "more ") : "was ";
    return fmt::format("{} to {}{} {}{}", shown(before), shown(after),
                       change.key.measure == Measure::Bytes ? " bytes" : "", per(change.key.unit),
                       name_places(change, lead, places));
  }

  const Profile& before_;
  const Profile& after_;
  double count_threshold_;
  const TimeJudge& times_;
};

// A change in a module is one in all that hold it, and a module that is added brings its children. Only the
// module that says most stays.
void keep_telling_modules(std::vector<Change>& changes) {
  std::map<std::tuple<Unit, Direction, std::string_view>, const Change*> modules;
  for (const Change& change : changes) {
    if (change.key.measure == Measure::Module)
      modules[{change.key.unit, change.direction, change.key.name}] = &change;
  }
  std::vector<bool> is_implied(changes.size());
  for (const auto& [key, inner] : modules) {
    auto [unit, direction, name] = key;
    for (std::size_t dot = name.rfind('.'); dot != std::string_view::npos; dot = name.rfind('.')) {
      name = name.substr(0, dot);
      const auto found = modules.find({unit, direction, name});
      if (found == modules.end()) continue;
      const Change* outer = found->second;
      if (!inner->is_of_time()) {
        is_implied[inner - changes.data()] = true;
      } else if ((inner->after.ns - inner->before.ns) / (outer->after.ns - outer->before.ns) >=
                 kMostOfAChange) {
        is_implied[outer - changes.data()] = true;
      }
    }
  }
  std::vector<Change> kept;
  for (std::size_t index = 0; index < changes.size(); ++index) {
    if (!is_implied[index]) kept.push_back(std::move(changes[index]));
  }
  changes = std::move(kept);
}

JsonObject change_json(const Change& change) {
  const auto side = [](const Metric& metric) {
    return JsonObject().add("count", metric.counts.mean).time("time_us", std::llround(metric.ns));
  };
  return JsonObject()
      .add("kind", measure_name(change.key.measure))
      .add("name", change.key.name)
      .add("change", direction_name(change.direction))
      .add("per", change.key.unit == Unit::Step ? "step" : "cycle")
      .add("base", side(change.before))
      .add("new", side(change.after))
      .list("sources", change.sources, json_string)
      .add("message", change.message);
}

}  // namespace

std::string_view direction_name(Direction direction) {
  constexpr std::array<std::string_view, 6> kNames = {"added",   "more",  "slower",
                                                      "removed", "fewer", "faster"};
  return kNames[static_cast<std::size_t>(direction)];
}

std::string_view measure_name(Measure measure) {
  constexpr std::array<std::string_view, 10> kNames = {"kernel", "copy", "call",   "op",   "range",
                                                       "bytes",  "site", "module", "peak", "leak"};
  return kNames[static_cast<std::size_t>(measure)];
}

bool same_units(const Profile& before, const Profile& after, Unit unit) {
  const auto units = [&](const Profile& profile) {
    return unit == Unit::Step ? profile.steps : profile.cycles;
  };
  return units(before) == units(after) && units(before) > 0;
}

bool count_rose(const Counts& before, const Counts& after, bool same_units, double threshold) {
  const auto above = [&](double now, double then) {
    return now > then * (1 + threshold) && !nearly_equal(now, then);
  };
  if (same_units) return above(after.mean, before.mean);
  return above(after.low_median, before.high_median) ||
         (above(after.most, before.most) && above(after.mean, before.mean));
}

std::vector<Change> find_changes(const Profile& before, const Profile& after, double count_threshold,
                                 const TimeJudge& times) {
  Comparison comparison(before, after, count_threshold, times);
  std::vector<Change> changes;
  const Metric absent;
  for (const auto& [key, metric] : before.metrics) {
    const auto now = after.metrics.find(key);
    comparison.compare(key, metric, now == after.metrics.end() ? absent : now->second, changes);
  }
  for (const auto& [key, metric] : after.metrics) {
    if (!before.metrics.contains(key)) comparison.compare(key, absent, metric, changes);
  }
  keep_telling_modules(changes);
  std::ranges::stable_sort(changes, std::greater{}, [](const Change& change) {
    return std::pair(change.is_worse(), std::abs(change.after.ns - change.before.ns));
  });
  return changes;
}

std::string changes_text(const std::vector<Change>& changes, std::size_t rows) {
  constexpr std::array<std::string_view, 10> kTitles = {
      "Kernels",      "Copies",     "CUDA calls", "Operators (self time)", "Ranges",
      "Bytes copied", "Call sites", "Modules",    "Peak memory",           "Leaks"};
  std::map<Measure, std::vector<const Change*>> sections;
  for (const Change& change : changes) sections[change.key.measure].push_back(&change);
  std::string text;
  for (const auto& [measure, section] : sections) {
    text += fmt::format("{}{}\n", text.empty() ? "" : "\n", kTitles[static_cast<std::size_t>(measure)]);
    for (const Change* change : std::span(section).first(std::min(rows, section.size()))) {
      text += fmt::format("  {:<8} {}\n", direction_name(change->direction), printable(change->message));
    }
    if (section.size() > rows) text += fmt::format("  ... and {} more (see --top)\n", section.size() - rows);
  }
  return text.empty() ? "No change beyond noise.\n" : text;
}

std::string changes_json(const std::vector<Change>& changes, const std::vector<std::string>& warnings) {
  return JsonObject::document()
      .add("schema", kDiffSchema)
      .list("warnings", warnings, json_string)
      .list("changes", changes, change_json)
      .text();
}

}  // namespace kerntap::analysis
