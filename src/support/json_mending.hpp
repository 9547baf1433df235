// Kineto writes its JSON with printf, and some of its releases write what no parser accepts.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace kerntap {

struct MendedJson {
  std::string text;
  std::size_t replaced = 0;  // bytes of the original
};

// The object, array or string at the start of `text`, with these defects put right: `inf` and `nan`, a key
// with no value, and a string whose backslashes were not escaped, as in a Windows path. None if the text ends
// before the value does.
std::optional<MendedJson> mend_json(std::string_view text);

}  // namespace kerntap
