#pragma once

#include "interpose/writer/kept.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::python {

// The calling thread's Python frames, read without the GIL. 0 if it has none.
wire::Id capture_stack(Recorder& recorder);

// The same, from a native call that keeps the frames as they are until `release_stack(call)`. Until then,
// captures from the same Python frame skip the walk.
wire::Id hold_stack(Recorder& recorder, const void* call);

// The same, for later segments and other threads. It needs no open cycle.
Kept keep_stack();
// Equal while `keep_stack` would give the same, and cheaper. 0 if there are no frames.
std::uint64_t hash_stack();

// For a thread that works on another's behalf: from now on, its stacks continue outwards with `caller`, which
// may be empty. That lasts until its next inheritance, or until all threads' are ended.
void inherit_stack(Kept caller);
void end_inheritances();
void forget_inheritance();  // before such a thread ends
bool has_inheritance();
Kept inherited_stack();

struct HeldStack {
  const void* call;
  const void* top_frame;
  std::uint64_t hash;
};
inline thread_local HeldStack held_stack __attribute__((tls_model("initial-exec"))){};

inline void release_stack(const void* call) {
  if (held_stack.call == call) held_stack = {};
}

}  // namespace kerntap::interpose::python
