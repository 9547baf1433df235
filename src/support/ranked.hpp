#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace kerntap {

// Pointers to a map's entries, the heaviest first and ties by key.
template <class Map, class Weight>
auto ranked(const Map& map, Weight weight) {
  std::vector<const typename Map::value_type*> entries;
  entries.reserve(map.size());
  for (const auto& entry : map) entries.push_back(&entry);
  std::ranges::sort(entries, [&](const auto* a, const auto* b) {
    const auto weight_a = std::invoke(weight, a->second);
    const auto weight_b = std::invoke(weight, b->second);
    return weight_a != weight_b ? weight_a > weight_b : a->first < b->first;
  });
  return entries;
}

}  // namespace kerntap
