// What this system lets the collector see of another process.
#pragma once

#include <string>

namespace kerntap::collect {

// Each text says why not, and is empty if it is allowed.
struct Permissions {
  std::string memory;          // without it there are no samples
  std::string cpu_clock;       // without it, running native code has no stack
  bool needs_consent = false;  // Yama: each process must name its reader
};

// A seccomp filter may kill whoever tries, so where there is one, a child tries first.
Permissions find_permissions();

std::string why_memory_is_refused(int cause);
std::string why_cpu_clock_is_refused(int cause);
// Empty if its thread ids and its /proc mean the same to this process.
std::string why_out_of_sight(int pid);

}  // namespace kerntap::collect
