// The names that Kineto gives GPU activities, which HTA and users' scripts look for.
#pragma once

#include <cupti.h>

#include <array>
#include <cstdio>

namespace kerntap::interpose::cupti {

using ShortName = std::array<char, 64>;

template <std::size_t Count>
const char* name_at(const std::array<const char*, Count>& names, std::size_t index) {
  return index < Count ? names[index] : names[0];
}

inline const char* memory_name(unsigned kind) {
  return name_at(std::array{"Unknown", "Pageable", "Pinned", "Device", "Array", "Managed", "Device Static",
                            "Managed Static"},
                 kind);
}

inline ShortName copy_name(unsigned kind, unsigned source, unsigned destination) {
  const char* direction = name_at(
      std::array{"<unknown>", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"},
      kind);
  ShortName name{};
  std::snprintf(name.data(), name.size(), "Memcpy %s (%s -> %s)", direction, memory_name(source),
                memory_name(destination));
  return name;
}

inline ShortName memset_name(unsigned memory) {
  ShortName name{};
  std::snprintf(name.data(), name.size(), "Memset (%s)", memory_name(memory));
  return name;
}

inline const char* sync_name(CUpti_ActivitySynchronizationType type) {
  return name_at(std::array{"Unknown Sync", "Event Sync", "Stream Wait Event", "Stream Sync", "Context Sync"},
                 type);
}

// CUPTI's own kinds are numbered in the high half.
inline const char* overhead_name(CUpti_ActivityOverheadKind kind) {
  if (kind == CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER) return "Driver Compiler";
  return name_at(std::array{"Unknown", "Buffer Flush", "Instrumentation", "Resource",
                            "Runtime Triggered Module Loading", "Lazy Function Loading",
                            "Command Buffer Full", "Activity Buffer Request", "UVM Activity Init"},
                 static_cast<unsigned>(kind) >> 16);
}

}  // namespace kerntap::interpose::cupti
