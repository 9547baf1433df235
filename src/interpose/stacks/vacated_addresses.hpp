// For processors with no frame rules. unw_backtrace caches how to unwind each address, and has no way to
// forget. Were other code loaded at the same place, it would follow stale rules into wild pointers, so the
// places of unloaded libraries are kept empty.
#pragma once

#include <cstdint>

namespace kerntap::interpose::stacks::vacated_addresses {

// A stack has passed through the code between these two.
void watch(std::uintptr_t begin, std::uintptr_t end);
void reserve_unloaded();

// False for good, after a note, once there were too many.
bool are_all_reserved();

}  // namespace kerntap::interpose::stacks::vacated_addresses
