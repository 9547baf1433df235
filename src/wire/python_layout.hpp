// Where CPython keeps its threads and frames. The shim reads them in place, and the collector from outside.
#pragma once

#include <array>
#include <cstdint>

namespace kerntap::wire::python {

constexpr int kAbsent = -1;

// Byte offsets, which CPython keeps fixed within a minor version.
struct Layout {
  int minor_version;
  // In PyThreadState. Where `frame_in_link` is present, `top_frame` leads to a link that holds the frame.
  int top_frame, frame_in_link, profile_function, pthread;
  // In a frame. `position` is an index in 3.10, and later a pointer into the code object.
  int previous, code, position, is_entry, owner;
  // The size of a code object before its bytecode.
  int code_size;
  // In PyInterpreterState. Before 3.12 the GIL lies in the runtime, and since then the interpreter points to
  // it.
  int first_thread, gil_in_runtime, gil_pointer;
  // The size of a str before its characters, if they are ASCII and if they are not.
  int ascii_size, unicode_size;
  // In a frame: its arguments, and then its other variables.
  int variables;
};

// clang-format off
constexpr std::array<Layout, 6> kLayouts{{
    {.minor_version = 10, .top_frame = 24, .frame_in_link = kAbsent, .profile_function = 56, .pthread = 176,
     .previous = 24, .code = 32, .position = 96, .is_entry = kAbsent, .owner = kAbsent, .code_size = 176,
     .first_thread = 8, .gil_in_runtime = 352, .gil_pointer = kAbsent, .ascii_size = 48, .unicode_size = 72,
     .variables = 352},
    {.minor_version = 11, .top_frame = 56, .frame_in_link = 8, .profile_function = 64, .pthread = 152,
     .previous = 48, .code = 32, .position = 56, .is_entry = 68, .owner = kAbsent, .code_size = 184,
     .first_thread = 16, .gil_in_runtime = 360, .gil_pointer = kAbsent, .ascii_size = 48, .unicode_size = 72,
     .variables = 72},
    {.minor_version = 12, .top_frame = 56, .frame_in_link = 0, .profile_function = 64, .pthread = 136,
     .previous = 8, .code = 0, .position = 56, .is_entry = kAbsent, .owner = 70, .code_size = 192,
     .first_thread = 72, .gil_in_runtime = kAbsent, .gil_pointer = 384, .ascii_size = 40, .unicode_size = 56,
     .variables = 72},
    {.minor_version = 13, .top_frame = 72, .frame_in_link = kAbsent, .profile_function = 80, .pthread = 152,
     .previous = 8, .code = 0, .position = 56, .is_entry = kAbsent, .owner = 70, .code_size = 200,
     .first_thread = 7344, .gil_in_runtime = kAbsent, .gil_pointer = 16, .ascii_size = 40, .unicode_size = 56,
     .variables = 72},
    {.minor_version = 14, .top_frame = 72, .frame_in_link = kAbsent, .profile_function = 80, .pthread = 152,
     .previous = 8, .code = 0, .position = 56, .is_entry = kAbsent, .owner = 74, .code_size = 208,
     .first_thread = 7344, .gil_in_runtime = kAbsent, .gil_pointer = 16, .ascii_size = 40, .unicode_size = 56,
     .variables = 80},
    {.minor_version = 15, .top_frame = 72, .frame_in_link = kAbsent, .profile_function = 104, .pthread = 176,
     .previous = 8, .code = 0, .position = 56, .is_entry = kAbsent, .owner = 74, .code_size = 208,
     .first_thread = 7336, .gil_in_runtime = kAbsent, .gil_pointer = 16, .ascii_size = 40, .unicode_size = 56,
     .variables = 80},
}};
// clang-format on

// These are the same in all of those versions.
constexpr int kTypeOfObject = 8;
constexpr int kLengthOfObject = 16;  // of bytes and of a str
constexpr int kDataOfBytes = 32;
constexpr int kFlagsOfText = 32;
constexpr int kNextThread = 8;
constexpr int kInterpreterOfThread = 16;
constexpr int kLastHolderOfGil = 8;
constexpr int kLockedOfGil = 16;
constexpr int kSizeOfGil = 208;

// A frame with such an owner stands for a call from C into the interpreter, and has no code of the program's.
constexpr char kFirstShimOwner = 3;
constexpr std::uintptr_t kReferenceTags = 3;  // 3.14 keeps flags in a reference's low bits

// Null for a version that is not known.
constexpr const Layout* find_layout(long minor_version) {
  for (const Layout& layout : kLayouts) {
    if (layout.minor_version == minor_version) return &layout;
  }
  return nullptr;
}

}  // namespace kerntap::wire::python
