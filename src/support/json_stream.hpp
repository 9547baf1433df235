// Reads JSON of any size through a small window. The caller walks the outer objects and arrays;
// RapidJSON parses each value inside them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.hpp"
#include "support/input.hpp"

namespace kerntap {

struct JsonValue {
  enum class Kind : std::uint8_t { Null, Bool, Number, String, Nested };

  Kind kind = Kind::Null;
  std::string_view text{};  // a string's content; for anything else, the JSON as written

  // Also from "7" and 7.0.
  [[nodiscard]] std::optional<std::int64_t> integer() const {
    std::int64_t number = 0;
    if (read_digits(number) || read_any_integer(number)) return number;
    return {};
  }
  [[nodiscard]] std::optional<double> number() const;
  [[nodiscard]] std::string json() const;

  // The halves of `integer`. They return no optional, since copying one that was just written stalls the CPU.
  bool read_digits(std::int64_t& number) const {
    constexpr std::size_t kSafeDigits = 18;
    if (text.empty() || text.size() > kSafeDigits) return false;
    for (const char digit : text) {
      if (digit < '0' || digit > '9') return false;
      number = number * 10 + (digit - '0');
    }
    return true;
  }
  bool read_any_integer(std::int64_t& number) const;
};

struct JsonMember {
  std::string_view key;
  JsonValue value;
};

// One object, flattened: its members, and those of its member "args".
struct JsonRecord {
  std::vector<JsonMember> members;
  std::vector<JsonMember> args;
};

// What a call returns is valid until the next call. Every failure names the file and the place.
class JsonStream {
 public:
  static constexpr int kDeepestNesting = 64;
  static constexpr std::size_t kLargestValue = 64 << 20;

  explicit JsonStream(const std::filesystem::path& path);
  ~JsonStream();

  // The first character of what comes next; 0 at the end.
  char peek();
  JsonValue value();
  const JsonRecord& record();
  // Each visit must read one value.
  void members(const std::function<void(const std::string& key)>& visit);
  void elements(const std::function<void()>& visit);
  void expect_end();

  [[nodiscard]] Error failure(std::string_view what) const;

 private:
  class Parser;

  bool refill();
  void parse(bool flatten);
  bool parse_mended(bool flatten);
  void sequence(char open, char close, const std::function<void()>& visit);
  [[nodiscard]] Error unexpected(std::string_view wanted);

  std::filesystem::path path_;
  Input input_;
  std::unique_ptr<Parser> parser_;
  // Parsing in place spoils the text, so it works on a copy: a value cut by the window is tried again.
  std::string text_;
  std::string copy_;
  std::string mended_;
  std::string mended_copy_;
  std::size_t at_ = 0;
  std::size_t size_ = 0;
  bool exhausted_ = false;
  std::uint64_t earlier_bytes_ = 0;
  std::uint64_t earlier_lines_ = 0;
};

}  // namespace kerntap
