#pragma once

#include "interpose/sources/torch/objects.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::torch {

// "Input Dims", "Input type" and "Input Strides" as Kineto writes them. 0 for a call without inputs.
wire::Id define_shapes(Recorder& recorder, const RecordFunction& call);

}  // namespace kerntap::interpose::torch
