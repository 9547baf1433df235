// Carries a Python stack from the thread that asks for some work to the thread that does it.
#pragma once

#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::python {

// Files the calling thread's frames under the address `work`.
void save_stack(const void* work);
// For new work without a stack, whose address may have been another's.
void forget_stack(const void* work);
// 0 if nothing was saved, or if later work has taken its place.
wire::Id recall_stack(Recorder& recorder, const void* work);

// In a forked child.
void abandon_saved_stacks();

}  // namespace kerntap::interpose::python
