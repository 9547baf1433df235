#pragma once

#include "interpose/writer/kept.hpp"
#include "interpose/writer/thread_state.hpp"

namespace kerntap::interpose::stacks {

// The calling thread's native stack, defined in its stream. Call inside a Recorder.
wire::Id native_stack(ThreadState& thread);

// The same, for later segments and other threads. It needs no open cycle.
Kept keep_native_stack(ThreadState& thread);

// Whether the caller runs inside the dynamic loader, as a library's constructors do. Slow.
bool is_called_by_loader(ThreadState& thread);

}  // namespace kerntap::interpose::stacks
