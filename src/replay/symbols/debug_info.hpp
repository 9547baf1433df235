#pragma once

#include <elfutils/libdw.h>

#include <deque>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "replay/symbols/elf_file.hpp"
#include "replay/symbols/range_index.hpp"
#include "replay/symbols/symbolizer.hpp"

namespace kerntap::replay {

// A file's DWARF. libdw's own lookups need .debug_aranges, which clang omits, and walk a whole unit for each
// address, so units and their functions are indexed here.
class DebugInfo {
 public:
  // Null if `file` has none. `file` must outlive the result.
  static std::unique_ptr<DebugInfo> open(const ElfFile& file);

  // Innermost first. `symbol` is the symbol table's name for the outermost frame, or empty.
  std::vector<Symbol> frames(std::uint64_t address, std::string_view symbol);

 private:
  struct Unit {
    Dwarf_Die die;
    std::optional<RangeIndex<Dwarf_Die>> functions;  // built on first use
  };

  std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf_{nullptr, dwarf_end};
  std::deque<Unit> units_;
  RangeIndex<Unit*> unit_index_;
};

}  // namespace kerntap::replay
