#include "trace/value.hpp"

#include "support/json_text.hpp"

namespace kerntap::trace {

std::string json_of(const Value& value) {
  return std::visit(
      []<class Type>(const Type& content) -> std::string {
        if constexpr (std::same_as<Type, Json>) {
          return std::string(content.text);
        } else if constexpr (std::same_as<Type, const List*>) {
          return content->json.empty() ? json_list(content->items, json_of, ",") : content->json;
        } else {
          return json_scalar(content);
        }
      },
      value);
}

}  // namespace kerntap::trace
