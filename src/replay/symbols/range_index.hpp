#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace kerntap::replay {

// Finds the address range that holds an address. Add every range, sort once, then look up.
template <typename Value>
class RangeIndex {
 public:
  void add(std::uint64_t begin, std::uint64_t end, const Value& value) {
    // Linkers move the debug information of discarded code to address 0 or 1.
    if (begin > 1 && begin < end) entries_.push_back({begin, end, value});
  }

  // Of ranges that begin together, the one added last is found.
  void sort() { std::ranges::stable_sort(entries_, {}, &Entry::begin); }

  [[nodiscard]] Value* find(std::uint64_t address) {
    auto after = std::ranges::upper_bound(entries_, address, {}, &Entry::begin);
    // Ranges seldom nest, and then only a few deep: an alias of another size, or a label in assembly.
    for (int tries = 0; tries < 8 && after != entries_.begin(); ++tries) {
      if (address < (--after)->end) return &after->value;
    }
    return nullptr;
  }

 private:
  struct Entry {
    std::uint64_t begin;
    std::uint64_t end;
    Value value;
  };
  std::vector<Entry> entries_;
};

}  // namespace kerntap::replay
