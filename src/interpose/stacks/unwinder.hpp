// libunwind, loaded so that the program cannot notice it.
#pragma once

#include <array>
#include <cstdint>

#include "wire/cpu.hpp"

namespace kerntap::interpose::stacks {

constexpr bool kHasFrameRules = processor::kUnwindNames.prefix != nullptr;

// The part of libunwind's interface that the shim uses.
struct Unwinder {
  using Cursor = std::array<std::uint64_t, 256>;  // room for an unw_cursor_t

  struct Location {  // an unw_save_loc_t
    int type;
    std::uintptr_t address;
    std::array<std::uint64_t, 4> extra;

    [[nodiscard]] bool is_undefined() const { return type == 0; }
    [[nodiscard]] bool is_in_memory() const { return type == 1; }
  };

  int (*backtrace)(void** frames, int capacity);

  // Only with frame rules.
  void* address_space;
  int (*getcontext)(void* context);
  int (*get_proc_info_by_ip)(void* address_space, std::uintptr_t address, void* info, void* argument);
  int (*init_local)(Cursor* cursor, void* context);
  int (*step)(Cursor* cursor);
  int (*get_reg)(Cursor* cursor, int number, std::uintptr_t* value);
  int (*get_save_loc)(Cursor* cursor, int number, Location* location);

  [[nodiscard]] bool has_tables_for(std::uintptr_t address) const {
    std::array<std::uint64_t, 32> info{};  // room for an unw_proc_info_t
    return get_proc_info_by_ip(address_space, address, &info, nullptr) == 0;
  }
};

// Loads the library on first use. Null, after a note, if it cannot be loaded.
const Unwinder* unwinder();

}  // namespace kerntap::interpose::stacks
