#include "replay/symbols/debug_info.hpp"

#include <dwarf.h>

#include <filesystem>

namespace kerntap::replay {
namespace {

template <typename Value>
void add_ranges(RangeIndex<Value>& index, Dwarf_Die& die, const Value& value) {
  Dwarf_Addr base = 0;
  Dwarf_Addr begin = 0;
  Dwarf_Addr end = 0;
  for (ptrdiff_t next = 0; (next = dwarf_ranges(&die, next, &base, &begin, &end)) > 0;) {
    index.add(begin, end, value);
  }
}

// A lambda's code lies in a class inside a function, so every scope is searched.
RangeIndex<Dwarf_Die> index_functions(Dwarf_Die unit) {
  std::uint8_t type = 0;
  Dwarf_Die split{};
  dwarf_cu_info(unit.cu, nullptr, &type, nullptr, &split, nullptr, nullptr, nullptr);
  std::vector<Dwarf_Die> scopes{type == DW_UT_skeleton && split.addr != nullptr ? split : unit};
  RangeIndex<Dwarf_Die> functions;
  while (!scopes.empty()) {
    Dwarf_Die die;
    int status = dwarf_child(&scopes.back(), &die);
    scopes.pop_back();
    for (; status == 0; status = dwarf_siblingof(&die, &die)) {
      const int tag = dwarf_tag(&die);
      if (tag == DW_TAG_subprogram) add_ranges(functions, die, die);
      if (tag != DW_TAG_inlined_subroutine && dwarf_haschildren(&die) > 0) scopes.push_back(die);
    }
  }
  functions.sort();
  return functions;
}

// `function`, then the calls inlined into it that hold `address`.
std::vector<Dwarf_Die> inline_chain(const Dwarf_Die& function, std::uint64_t address) {
  std::vector<Dwarf_Die> chain{function};
  Dwarf_Die die;
  for (int status = dwarf_child(&chain.back(), &die); status == 0;) {
    if (dwarf_haspc(&die, address) <= 0) {
      status = dwarf_siblingof(&die, &die);
      continue;
    }
    if (dwarf_tag(&die) == DW_TAG_inlined_subroutine) chain.push_back(die);
    status = dwarf_child(&die, &die);
  }
  return chain;
}

std::string_view text_attribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  const char* text = dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
  return text != nullptr ? text : "";
}

Dwarf_Word number_attribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&die, name, &attribute), &number);
  return number;
}

// GCC gives local functions no linkage name, and their plain name lacks the scope that the symbol has.
std::string function_name(Dwarf_Die& die, std::string_view symbol) {
  for (const std::string_view name :
       {text_attribute(die, DW_AT_linkage_name), text_attribute(die, DW_AT_MIPS_linkage_name), symbol}) {
    if (!name.empty()) return demangle(name);
  }
  return std::string(text_attribute(die, DW_AT_name));
}

// Compilers also give this mark to functions that they make out of the user's own lines: lambdas,
// initialisers of globals, and the bodies of parallel regions and coroutines.
bool is_transparent(Dwarf_Die& inlined) {
  Dwarf_Attribute attribute;
  bool is_artificial = false;
  dwarf_formflag(dwarf_attr_integrate(&inlined, DW_AT_artificial, &attribute), &is_artificial);
  const std::string_view name = text_attribute(inlined, DW_AT_name);
  const auto has_dot = [](std::string_view text) { return text.find('.') != std::string_view::npos; };
  return is_artificial && !name.starts_with("operator()") && !name.starts_with("__") && !has_dot(name) &&
         !has_dot(text_attribute(inlined, DW_AT_linkage_name));
}

std::string source_path(Dwarf_Die& unit, const char* file) {
  if (file == nullptr) return {};
  return (std::filesystem::path(text_attribute(unit, DW_AT_comp_dir)) / file).lexically_normal();
}

Symbol line_at(Dwarf_Die& unit, std::uint64_t address) {
  Dwarf_Line* row = dwarf_getsrc_die(&unit, address);
  int line = 0;
  if (row == nullptr || dwarf_lineno(row, &line) != 0) return {};
  return {{}, source_path(unit, dwarf_linesrc(row, nullptr, nullptr)), static_cast<std::uint32_t>(line)};
}

Symbol call_site(Dwarf_Die& unit, Dwarf_Die& inlined) {
  Dwarf_Files* files = nullptr;
  if (dwarf_getsrcfiles(&unit, &files, nullptr) != 0) return {};
  const char* file = dwarf_filesrc(files, number_attribute(inlined, DW_AT_call_file), nullptr, nullptr);
  return {
      {}, source_path(unit, file), static_cast<std::uint32_t>(number_attribute(inlined, DW_AT_call_line))};
}

}  // namespace

std::unique_ptr<DebugInfo> DebugInfo::open(const ElfFile& file) {
  auto info = std::make_unique<DebugInfo>();
  info->dwarf_.reset(dwarf_begin_elf(file.get(), DWARF_C_READ, nullptr));
  if (!info->dwarf_) return nullptr;
  Dwarf_Die die;
  for (Dwarf_CU* unit = nullptr;
       dwarf_get_units(info->dwarf_.get(), unit, &unit, nullptr, nullptr, &die, nullptr) == 0;) {
    if (die.addr != nullptr) add_ranges(info->unit_index_, die, &info->units_.emplace_back(Unit{die, {}}));
  }
  if (info->units_.empty()) return nullptr;
  info->unit_index_.sort();
  return info;
}

std::vector<Symbol> DebugInfo::frames(std::uint64_t address, std::string_view symbol) {
  Unit** found = unit_index_.find(address);
  if (found == nullptr) return {};
  Unit& unit = **found;
  if (!unit.functions) unit.functions = index_functions(unit.die);

  std::vector<Symbol> frames{line_at(unit.die, address)};
  const Dwarf_Die* function = unit.functions->find(address);
  if (function == nullptr) {
    if (symbol.empty()) return {};
    frames.back().function = demangle(symbol);
    return frames;
  }
  std::vector<Dwarf_Die> chain = inline_chain(*function, address);
  for (; chain.size() > 1; chain.pop_back()) {
    frames.back().function = function_name(chain.back(), {});
    frames.back().is_transparent = is_transparent(chain.back());
    frames.push_back(call_site(unit.die, chain.back()));
  }
  frames.back().function = function_name(chain.back(), symbol);
  return frames;
}

}  // namespace kerntap::replay
