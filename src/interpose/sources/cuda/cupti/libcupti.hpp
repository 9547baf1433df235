// CUPTI's functions, found at run time. Linking it would force our version on the program.
#pragma once

#include <cupti.h>

#include <cstdint>

namespace kerntap::interpose::cupti {

// X(function, whether every supported version has it)
#define KERNTAP_CUPTI_FUNCTIONS(X)            \
  X(cuptiGetVersion, true)                    \
  X(cuptiGetResultString, true)               \
  X(cuptiGetTimestamp, true)                  \
  X(cuptiGetDeviceId, false)                  \
  X(cuptiGetGraphId, false)                   \
  X(cuptiGetGraphNodeId, false)               \
  X(cuptiGetGraphExecId, false)               \
  X(cuptiSubscribe, true)                     \
  X(cuptiSubscribe_v2, false)                 \
  X(cuptiUnsubscribe, true)                   \
  X(cuptiEnableCallback, true)                \
  X(cuptiActivityRegisterCallbacks, true)     \
  X(cuptiActivityEnable, true)                \
  X(cuptiActivityEnableAndDump, true)         \
  X(cuptiActivityEnableAllSyncRecords, false) \
  X(cuptiActivityEnableDriverApi, false)      \
  X(cuptiActivityEnableRuntimeApi, false)     \
  X(cuptiActivityDisable, true)               \
  X(cuptiActivityFlushAll, true)              \
  X(cuptiActivityGetNextRecord, true)         \
  X(cuptiActivityGetNumDroppedRecords, true)

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it names a member
#define KERNTAP_POINTER(function, required) decltype(&::function) function = nullptr;
  KERNTAP_CUPTI_FUNCTIONS(KERNTAP_POINTER)
#undef KERNTAP_POINTER
  const char* path = "";
  std::uint32_t version = 0;

  [[nodiscard]] const char* describe(CUptiResult result) const;
};

inline Library library;

// Prefers the copy that the program has mapped. Returns null, or why it failed.
const char* load_library(const char* fallback_path);

}  // namespace kerntap::interpose::cupti
