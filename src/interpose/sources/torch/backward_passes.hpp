// On a GPU, a backward pass runs on autograd's own threads, where no Python frame leads to the script. They
// inherit the stack that called `backward()`, and so show what the same pass shows on the CPU.
#pragma once

#include <string_view>

namespace kerntap::interpose::torch {

void load_backward_passes();

// On the thread that starts a pass, before any of its nodes runs. `task` is its GraphTask.
void on_backward_pass(const void* task);

// The operator that the engine puts around each node.
constexpr std::string_view kNodeWrapperPrefix = "autograd::engine::evaluate_function";

// At that operator's start, outside any Recorder. It finds out whether this is one of autograd's threads.
void before_backward_node(bool wants_stacks);

// In a forked child.
void abandon_backward_passes();

}  // namespace kerntap::interpose::torch
