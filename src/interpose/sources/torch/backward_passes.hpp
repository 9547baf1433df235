// On a GPU, a backward pass runs on autograd's own threads, where no Python frame leads to the script. They
// inherit the stack that called `backward()`, and so show what the same pass shows on the CPU.
#pragma once

namespace kerntap::interpose::torch {

void load_backward_passes();

// On the thread that starts a pass, before any of its nodes runs. `task` is its GraphTask.
void on_backward_pass(const void* task);

// On one of autograd's threads, before each node.
void follow_backward_pass();

// In a forked child.
void abandon_backward_passes();

}  // namespace kerntap::interpose::torch
