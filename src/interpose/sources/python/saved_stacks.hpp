// Carries a Python stack from the thread that asks for some work to the thread that does it.
#pragma once

#include "interpose/writer/kept.hpp"

namespace kerntap::interpose::python {

// Files the calling thread's frames under the address `work`.
void save_stack(const void* work);
// For new work without a stack, whose address may have been another's.
void forget_stack(const void* work);
// Empty if nothing was saved, or if later work has taken its place.
Kept recall_stack(const void* work);

// In a forked child.
void abandon_saved_stacks();

}  // namespace kerntap::interpose::python
