#pragma once

#include "interpose/sources/torch/libtorch.hpp"
#include "wire/settings.hpp"

namespace kerntap::interpose::torch {

// Records every scope but the user's: operators, autograd's nodes and compiled regions.
Callback operator_callback(const wire::Content& content);

}  // namespace kerntap::interpose::torch
