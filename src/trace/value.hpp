// The values that an event's arguments can have.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kerntap::trace {

// Valid JSON that kerntap has no use for, and only hands on.
struct Json {
  std::string_view text;
};

struct List;

// Text holds any bytes; writers make them valid for their format. The pointer is never null.
using Value = std::variant<std::int64_t, double, bool, std::string_view, Json, const List*>;

// Lists repeat, so a source makes each once, and spells it once for all the writers.
struct List {
  std::vector<Value> items;
  std::string json;  // empty for a list inside another
};

struct Argument {
  std::string_view key;
  Value value;
  // A detail holds this too, but the file spelt it in another type, such as a number in quotes. Writers
  // write the argument in the detail's place.
  bool is_also_detail = false;
};

std::string json_of(const Value& value);

}  // namespace kerntap::trace
