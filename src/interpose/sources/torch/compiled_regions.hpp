#pragma once

#include "interpose/sources/torch/objects.hpp"

namespace kerntap::interpose::torch {

constexpr std::string_view kRegionPrefix = "Torch-Compiled Region";

// Begins the region's span, with its ids and the function that was compiled. They are written with the
// span, so a program that is killed loses none.
void begin_compiled_region(const RecordFunction& call, bool with_stack);

}  // namespace kerntap::interpose::torch
