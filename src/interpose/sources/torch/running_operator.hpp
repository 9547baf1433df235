// Which operator and module a thread is working for, in a cycle or not. Blocks of memory and the nodes of
// CUDA graphs are given these when they are made.
#pragma once

#include <string_view>

#include "interpose/sources/torch/libtorch.hpp"
#include "interpose/writer/kept.hpp"

namespace kerntap::interpose::torch {

Callback running_operator_callback();

// Of the calling thread's outermost operator that came through the dispatcher. Empty if there is none.
std::string_view outermost_operator();

// The description of the innermost module call. In a backward pass, it is that of the forward operator.
Kept running_module();

// In a forked child.
void abandon_running_operators();

}  // namespace kerntap::interpose::torch
