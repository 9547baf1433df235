#include "support/json_mending.hpp"

#include <algorithm>
#include <cctype>

namespace kerntap {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool is_escape(std::string_view after_backslash) {
  if (!after_backslash.starts_with('u')) return after_backslash.find_first_of("\"\\/bfnrt") == 0;
  const std::string_view digits = after_backslash.substr(1, 4);
  return digits.size() == 4 &&
         std::ranges::all_of(digits, [](unsigned char c) { return std::isxdigit(c) != 0; });
}

// Returns the size of the string with its quotes. One backslash that escapes nothing shows that none does.
std::size_t mend_string(std::string_view text, std::string& out) {
  bool is_raw = false;
  std::size_t end = 1;
  for (; end < text.size() && text[end] != '"'; ++end) {
    if (text[end] != '\\' || is_raw) continue;
    is_raw = !is_escape(text.substr(end + 1, 5));
    if (!is_raw) ++end;
  }
  if (end >= text.size()) return kNowhere;
  for (const char byte : text.substr(0, end + 1)) out.append(is_raw && byte == '\\' ? 2 : 1, byte);
  return end + 1;
}

}  // namespace

std::optional<MendedJson> mend_json(std::string_view text) {
  MendedJson mended;
  int depth = 0;
  char previous = 0;
  while (mended.replaced < text.size()) {
    const std::string_view rest = text.substr(mended.replaced);
    const char next = rest.front();
    std::size_t size = 1;
    if (next == '"') {
      size = mend_string(rest, mended.text);
      if (size == kNowhere) return {};
    } else if (rest.starts_with("inf") || rest.starts_with("nan")) {
      size = std::min(rest.find_first_of(",]} \t\r\n"), rest.size());
      mended.text += next == 'i' ? "Infinity" : "NaN";
    } else {
      if (previous == ':' && (next == ',' || next == '}')) mended.text += "null";
      mended.text += next;
      depth += next == '{' || next == '[' ? 1 : next == '}' || next == ']' ? -1 : 0;
    }
    mended.replaced += size;
    if (next > ' ') previous = next;
    if (depth <= 0) return mended;
  }
  return {};
}

}  // namespace kerntap
