// The kernels that move data between GPUs, known by name.
#pragma once

#include <string_view>

namespace kerntap::analysis {

bool is_communication_kernel(std::string_view name);

}  // namespace kerntap::analysis
