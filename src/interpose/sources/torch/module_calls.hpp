// A span for each call of an nn.Module.
//
// A module hook would change which path PyTorch takes and what Dynamo traces, and frames cannot tell two
// calls in a row from one. But `Module.__call__` binds `self._call_impl` as a call begins, and drops that
// bound method as it ends. The shim watches those two operations in the interpreter's own types.
#pragma once

#include "interpose/writer/kept.hpp"
#include "interpose/writer/thread_state.hpp"

namespace kerntap::interpose::torch {

// Once `torch.nn` has been imported. Needs the GIL.
void find_module_class();

// Calls are followed outside cycles too, for the blocks and the graph nodes that they make.
void follow_module_calls(bool wanted);

// Writes the calls that the thread began before its segment.
void introduce_module_calls(ThreadState& thread);

// The description of the calling thread's innermost module, or null. It lasts until that call ends.
const Kept* open_module();

}  // namespace kerntap::interpose::torch
