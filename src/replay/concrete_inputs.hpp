// Kineto's "Concrete Inputs": an operator's numbers and lists of numbers, as PyTorch prints them.
#pragma once

#include <string>

#include "trace/value.hpp"

namespace kerntap::replay {

// For one item of a recording's wire::argument::kScalarInputs.
std::string spell_concrete_input(const trace::Value& input);

}  // namespace kerntap::replay
