// Reads JSON of any size through a small window. The caller walks the outer objects and arrays;
// RapidJSON parses each value inside them.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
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
  std::span<const JsonMember> members;
  std::span<const JsonMember> args;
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
  JsonRecord record();
  // Each visit must read one value.
  void members(const std::function<void(const std::string& key)>& visit);
  void elements(const std::function<void()>& visit);
  // The same for a long array of objects, which another thread parses ahead. An element that is no object is
  // null. A visit may call `failure` and nothing else.
  void records(const std::function<void(const JsonRecord*)>& visit);
  void expect_end();

  [[nodiscard]] Error failure(std::string_view what) const;

 private:
  class Parser;
  struct Batch;

  struct Place {
    std::string_view in_window;  // up to here
    std::uint64_t earlier_bytes = 0;
    std::uint64_t earlier_lines = 0;
  };

  void replace_window();
  bool refill();
  void parse(bool flatten);
  bool parse_mended(bool flatten);
  void sequence(char open, char close, const std::function<void()>& visit);
  bool open_sequence(char open, char close);
  bool continue_sequence(char close);
  bool fill(Batch& batch);
  [[nodiscard]] Place here() const { return {{text_.data(), at_}, earlier_bytes_, earlier_lines_}; }
  [[nodiscard]] Error failure_at(const Place& place, std::string_view what) const;
  [[nodiscard]] Error unexpected(std::string_view wanted);

  std::filesystem::path path_;
  Input input_;
  std::unique_ptr<Parser> parser_;
  // Parsing in place spoils the text, so it works on a copy: a value cut by the window is tried again.
  std::string text_;
  std::string copy_;
  // What values still point into: mended texts, and during `records` the windows that have been passed.
  std::deque<std::string> kept_texts_;
  std::vector<std::string> spare_windows_;
  bool keeps_values_ = false;
  bool is_window_lent_ = false;  // a batch points into it
  std::size_t at_ = 0;
  std::size_t size_ = 0;
  bool exhausted_ = false;
  std::uint64_t earlier_bytes_ = 0;
  std::uint64_t earlier_lines_ = 0;
  // The visiting thread's own, away from what the parsing one writes.
  alignas(64) std::optional<Place> visited_;
};

}  // namespace kerntap
