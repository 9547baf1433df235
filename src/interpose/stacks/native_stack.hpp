#pragma once

#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::stacks {

// The calling thread's native and Python stacks, as far as the cycle asks for them.
wire::Stack capture(Recorder& recorder);

}  // namespace kerntap::interpose::stacks
