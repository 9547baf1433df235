#pragma once

#include <fmt/format.h>

#include <cmath>
#include <concepts>
#include <optional>
#include <string>
#include <string_view>

#include "support/text.hpp"

namespace kerntap {

inline std::string json_scalar(std::string_view text) { return json_string(text); }
std::string json_scalar(std::integral auto value) { return fmt::to_string(value); }
std::string json_scalar(std::floating_point auto value) {
  return std::isfinite(value) ? fmt::to_string(value) : "null";
}

// `each(item)` gives an element, as JSON text.
template <class Items, class Each>
std::string json_list(const Items& items, Each each, std::string_view separator = ", ") {
  std::string text = "[";
  for (const auto& item : items) text.append(text.size() == 1 ? "" : separator).append(each(item));
  return text += ']';
}

// Builds the text of one JSON object.
class JsonObject {
 public:
  JsonObject& raw(std::string_view key, std::string_view json) {
    text_.append(text_.empty() ? "" : separator_).append(json_string(key)).append(": ").append(json);
    return *this;
  }
  JsonObject& add(std::string_view key, std::string_view text) { return raw(key, json_string(text)); }
  JsonObject& add(std::string_view key, const JsonObject& object) { return raw(key, object.text()); }
  JsonObject& add(std::string_view key, std::integral auto value) { return raw(key, json_scalar(value)); }
  JsonObject& add(std::string_view key, std::floating_point auto value) {
    return raw(key, json_scalar(value));
  }
  template <class Value>
  JsonObject& add(std::string_view key, const std::optional<Value>& value) {
    return value ? add(key, *value) : raw(key, "null");
  }
  JsonObject& text_or_null(std::string_view key, std::string_view text) {
    return text.empty() ? raw(key, "null") : add(key, text);
  }
  JsonObject& time(std::string_view key, std::int64_t ns) { return raw(key, microseconds(ns)); }

  // `each(item)` gives an element, as a JsonObject or as JSON text.
  template <class Items, class Each>
  JsonObject& list(std::string_view key, const Items& items, Each each) {
    raw(key, "[");
    std::string_view separator = by_lines_ ? "\n  " : "";
    for (const auto& item : items) {
      text_.append(separator).append(text_of(each(item)));
      separator = by_lines_ ? ",\n  " : ", ";
    }
    text_ += ']';
    return *this;
  }

  // For a file's outermost object: a line for each key, and for each element of its lists.
  static JsonObject document() {
    JsonObject object;
    object.by_lines_ = true;
    object.separator_ = ",\n ";
    return object;
  }

  [[nodiscard]] std::string text() const { return '{' + text_ + (by_lines_ ? "}\n" : "}"); }

 private:
  static std::string text_of(const JsonObject& object) { return object.text(); }
  static std::string text_of(std::string json) { return json; }

  std::string text_;
  std::string_view separator_ = ", ";
  bool by_lines_ = false;
};

}  // namespace kerntap
