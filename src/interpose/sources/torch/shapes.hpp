#pragma once

#include "interpose/sources/torch/objects.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::torch {

// The inputs' sizes, types, strides and scalar values, as Kineto has them. 0 for a call without inputs.
wire::Id define_shapes(Recorder& recorder, const RecordFunction& call);

}  // namespace kerntap::interpose::torch
