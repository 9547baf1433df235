// PyTorch's spans that may end on another thread than they began on.
#pragma once

#include "interpose/sources/torch/libtorch.hpp"
#include "wire/settings.hpp"

namespace kerntap::interpose::torch {

// Records the user's scope, `record_function`, and reports the ranges that bound cycles and steps.
Callback range_callback();

// Records TorchScript's functions. One that waits for a `torch.jit.fork` resumes on a thread of the pool.
Callback script_function_callback(const wire::Content& content);

}  // namespace kerntap::interpose::torch
