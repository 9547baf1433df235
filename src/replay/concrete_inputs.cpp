#include "replay/concrete_inputs.hpp"

#include <fmt/core.h>

#include <cmath>

#include "wire/argument_names.hpp"

namespace kerntap::replay {
namespace {

std::string spell_real(double real) {
  const bool is_whole = real >= -0x1p63 && real < 0x1p63 && std::trunc(real) == real;
  return is_whole ? fmt::format("{}.", static_cast<std::int64_t>(real)) : fmt::format("{:.17g}", real);
}

bool is_complex(const std::vector<trace::Value>& items) {
  const auto* mark = items.size() == 3 ? std::get_if<std::string_view>(items.data()) : nullptr;
  return mark != nullptr && *mark == wire::argument::kComplex && std::holds_alternative<double>(items[1]) &&
         std::holds_alternative<double>(items[2]);
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): a recording's lists have a bounded depth
std::string spell_concrete_input(const trace::Value& input) {
  if (const auto* integer = std::get_if<std::int64_t>(&input)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&input)) return spell_real(*real);
  if (const auto* truth = std::get_if<bool>(&input)) return *truth ? "True" : "False";
  if (const auto* text = std::get_if<std::string_view>(&input)) return std::string(*text);
  const std::vector<trace::Value>& items = std::get<const trace::List*>(input)->items;
  if (is_complex(items)) {
    const double imaginary = std::get<double>(items[2]);
    return fmt::format("{}{}{}j", spell_real(std::get<double>(items[1])), imaginary >= 0 ? '+' : '-',
                       spell_real(std::abs(imaginary)));
  }
  std::string list = "[";
  for (const trace::Value& item : items)
    (list += &item == items.data() ? "" : ", ") += spell_concrete_input(item);
  return list + ']';
}

}  // namespace kerntap::replay
