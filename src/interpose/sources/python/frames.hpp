// Reads a thread's own frames and their code objects without the GIL. While a thread is in native code,
// nothing else changes its frames, and they keep their code objects alive.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "interpose/sources/python/api.hpp"
#include "wire/area.hpp"
#include "wire/python_layout.hpp"

namespace kerntap::interpose::python {

using wire::python::kAbsent;
using wire::python::Layout;
inline Layout layout;

// Chooses `layout` and checks it against the interpreter. False if frames cannot be read.
bool learn_layout();
// Tells the collector how to read the frames from outside. The layout must have been learnt.
void describe_interpreter(wire::Interpreter& described);

// Moves when a code object that was `remember`ed is freed, since its address may then mean another.
inline std::atomic<std::uint64_t> code_generation{1};

class Code {
 public:
  explicit Code(const Object* object) : object_(object) {}

  [[nodiscard]] const Object* object() const { return object_; }
  [[nodiscard]] bool is_valid() const;
  [[nodiscard]] const Object* name() const;
  [[nodiscard]] const Object* qualified_name() const;
  [[nodiscard]] const Object* file() const;
  [[nodiscard]] int first_line() const;
  // Call before using the address of the code, or of what it owns, as a key.
  void remember() const;

 private:
  const Object* object_;
};

class Frame {
 public:
  // The calling thread's innermost frame.
  static Frame top() {
    const Thread* thread = api.PyGILState_GetThisThreadState();
    const char* frame = thread != nullptr ? field(thread, layout.top_frame) : nullptr;
    if (frame != nullptr && layout.frame_in_link != kAbsent) frame = field(frame, layout.frame_in_link);
    // From 3.15 on, a thread that runs no Python still has one frame, a sentinel.
    const Frame found(frame);
    return found && !found.previous() && found.is_shim() ? Frame(nullptr) : found;
  }

  explicit operator bool() const { return frame_ != nullptr; }
  [[nodiscard]] const void* address() const { return frame_; }
  [[nodiscard]] Frame previous() const { return Frame(field(frame_, layout.previous)); }

  // Tells one instruction from all others, among the code objects that are alive.
  [[nodiscard]] std::uint64_t site() const {
    if (layout.minor_version > 10) return field<std::uint64_t>(frame_, layout.position);
    return field<std::uint64_t>(frame_, layout.code) ^
           std::uint64_t{field<std::uint32_t>(frame_, layout.position)} << 44;
  }

  // Stands for a call from C into the interpreter, and has no code of the program's.
  [[nodiscard]] bool is_shim() const;
  [[nodiscard]] bool is_entry() const;
  [[nodiscard]] Code code() const;
  // Null if there is none. The code must be valid, and the GIL held.
  [[nodiscard]] Object* argument(int position) const;
  // The code must have been `remember`ed.
  [[nodiscard]] int line() const;

 private:
  explicit Frame(const char* frame) : frame_(frame) {}

  [[nodiscard]] int decode_line() const;

  const char* frame_;
};

// A str as UTF-8, cut to fit. It allocates nothing, so it needs no GIL.
std::string_view encode(const Object* text, std::span<char> buffer);

}  // namespace kerntap::interpose::python
