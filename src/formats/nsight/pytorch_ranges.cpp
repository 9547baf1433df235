#include "formats/nsight/pytorch_ranges.hpp"

#include <charconv>

namespace kerntap::formats::nsight {
namespace {

// Takes `key` and the number after it off the end of `text`.
std::optional<std::int64_t> take_number(std::string_view& text, std::string_view key) {
  const std::size_t digits = text.find_last_not_of("0123456789") + 1;
  std::int64_t number = 0;
  if (!text.substr(0, digits).ends_with(key) ||
      std::from_chars(text.data() + digits, text.data() + text.size(), number).ec != std::errc{})
    return std::nullopt;
  text = text.substr(0, digits - key.size());
  return number;
}

// The same for a list.
std::string_view take_list(std::string_view& text, std::string_view key) {
  const std::size_t at = text.ends_with(']') ? text.rfind(key) : std::string_view::npos;
  if (at == std::string_view::npos) return {};
  const std::string_view list = text.substr(at + key.size());
  text = text.substr(0, at);
  return list;
}

}  // namespace

std::optional<PyTorchRange> parse_pytorch_range(std::string_view text) {
  take_list(text, ", input_op_ids = ");
  const std::string_view sizes = take_list(text, ", sizes = ");
  const bool has_id = take_number(text, ", op_id = ").has_value();
  const std::optional<std::int64_t> sequence = take_number(text, ", seq = ");
  const bool is_qualified = text.find("::") != std::string_view::npos;
  // Older releases have no op_id.
  if (!has_id && !(sequence && (is_qualified || text.find("Backward") != std::string_view::npos)))
    return std::nullopt;
  return PyTorchRange{text, is_qualified || sequence || text == "record_param_comms", sequence, sizes};
}

}  // namespace kerntap::formats::nsight
