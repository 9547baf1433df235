// The parts of libtorch that kerntap calls, found by name, and the layouts that it has checked.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

namespace kerntap::interpose::torch {

class RecordFunction;

// at::ObserverContext: what a start callback hands to the end callback. PyTorch then deletes it.
struct Context {
  virtual ~Context() = default;
};

// at::RecordScope.
enum Scope : std::uint8_t {
  kFunctionScope = 0,
  kBackwardScope = 1,
  kScriptScope = 2,
  kUserScope = 7,
  kScopeCount = 10
};

// at::RecordFunctionCallback.
struct Callback {
  std::unique_ptr<Context> (*start)(const RecordFunction&) = nullptr;
  void (*end)(const RecordFunction&, Context*) = nullptr;
  double sampling_probability = 1;
  std::array<bool, kScopeCount> scopes{};
  bool needs_inputs = false;
  bool needs_outputs = false;
  bool needs_ids = false;

  bool operator==(const Callback&) const = default;
};
using CallbackHandle = std::uint64_t;

struct Library {
  void* handle = nullptr;
  CallbackHandle (*add_global_callback)(Callback) = nullptr;
  void (*remove_callback)(CallbackHandle) = nullptr;
  const char* (*name_of)(const RecordFunction*) = nullptr;
  bool (*is_async)(const RecordFunction*) = nullptr;

  // 32 bytes, or 8 in a build with the string ABI from before C++11.
  int string_size = 0;

  // Without these, operators have names and times only.
  bool fields_known = false;
  int sequence_offset = 0;

  bool inputs_known = false;
  std::uint32_t list_tag = 0;
  int sizes_offset = 0;
  int tensor_type_kind = 0;
  const void* undefined_tensor = nullptr;
  const char* type_table = nullptr;
};
inline Library library;

enum class Found : std::uint8_t { Nothing, Unusable, Usable };

// Fills `library` if the program has loaded libtorch, and says what cannot be recorded.
Found load_library();

}  // namespace kerntap::interpose::torch
