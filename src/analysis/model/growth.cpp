#include "analysis/model/growth.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>

namespace kerntap::analysis {
namespace {

constexpr std::size_t kWindows = 4;
constexpr std::size_t kManyLevels = 8;

// Batches of changing size make a level go up and down, but only growth lifts both its lows and its highs.
bool rises_throughout(std::span<const Level> levels, std::int64_t Level::* amount) {
  std::optional<std::pair<std::int64_t, std::int64_t>> previous;
  for (std::size_t window = 0; window < kWindows; ++window) {
    const std::size_t begin = levels.size() * window / kWindows;
    const auto [low, high] = std::ranges::minmax(
        levels.subspan(begin, levels.size() * (window + 1) / kWindows - begin), {}, amount);
    if (previous && (low.*amount <= previous->first || high.*amount <= previous->second)) return false;
    previous = {low.*amount, high.*amount};
  }
  return true;
}

// It has gone longer without a new high than it ever did before.
bool has_levelled_off(std::span<const Level> levels, std::int64_t Level::* amount) {
  std::int64_t highest = levels.front().*amount;
  std::size_t pause = 0;
  std::size_t longest_pause = 0;
  for (const Level& level : levels.subspan(1)) {
    if (level.*amount > highest) longest_pause = std::max(longest_pause, pause);
    pause = level.*amount > highest ? 0 : pause + 1;
    highest = std::max(highest, level.*amount);
  }
  return pause > longest_pause;
}

bool grows(std::span<const Level> levels) {
  if (!rises_throughout(levels, &Level::bytes)) return false;
  if (rises_throughout(levels, &Level::blocks)) return !has_levelled_off(levels, &Level::blocks);
  // One block that is replaced by a larger one, as by torch.cat, must do so every time.
  return levels.size() >= kManyLevels &&
         std::ranges::adjacent_find(levels, std::greater_equal{}, &Level::bytes) == levels.end();
}

}  // namespace

std::span<const Level> growing_part(std::span<const Level> levels) {
  const std::size_t size = levels.size();
  // Without the warm-up, and then only the end, for a leak that begins late.
  for (const std::size_t count : {std::max(kWindows, size - size / 4), std::max(kManyLevels, size / 3)}) {
    if (count > size || !grows(levels.last(count))) continue;
    // A list that is emptied now and then has been as long before.
    const std::int64_t middle = std::midpoint(levels[size - count].bytes, levels.back().bytes);
    const std::size_t warm_up = std::min(size / 4, size - count);
    const auto is_lower = [&](const Level& level) { return level.bytes <= middle; };
    if (std::ranges::all_of(levels.subspan(warm_up, size - count - warm_up), is_lower))
      return levels.last(count);
  }
  return {};
}

}  // namespace kerntap::analysis
