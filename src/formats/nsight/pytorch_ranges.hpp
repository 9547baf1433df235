// The ranges of PyTorch's emit_nvtx(), such as "aten::mul, seq = 5, op_id = 17, sizes = [[8], []]". Each has
// a name of its own, so they add up only once the fields are taken off.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kerntap::formats::nsight {

struct PyTorchRange {
  std::string_view name;
  bool is_operator = false;  // and not a record_function
  std::optional<std::int64_t> sequence{};
  std::string_view sizes{};  // JSON
};

// None for any other range.
std::optional<PyTorchRange> parse_pytorch_range(std::string_view text);

}  // namespace kerntap::formats::nsight
