// Turns the callbacks of cudaMalloc, cudaFree and their relatives into blocks of memory.
#pragma once

#include <cupti_callbacks.h>

#include "interpose/sources/cuda/cuda_calls.hpp"

namespace kerntap::interpose::cupti {

// For both callbacks of a call that allocates, releases or resets, while the thread's OpenCall lasts.
void follow_allocation(OpenCall& call, const cuda::CallSpec& spec, const CUpti_CallbackData& data);

}  // namespace kerntap::interpose::cupti
