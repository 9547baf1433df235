#include "options/parsing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ctime>
#include <limits>
#include <numeric>
#include <optional>
#include <span>

#include "support/error.hpp"

namespace kerntap::options {
namespace {

struct Unit {
  std::string_view name;
  double scale;
};

constexpr Unit kTimeUnits[] = {{"ns", 1},    {"us", 1e3}, {"µs", 1e3},   {"ms", 1e6},  {"s", 1e9},
                               {"sec", 1e9}, {"m", 60e9}, {"min", 60e9}, {"h", 3600e9}};
constexpr Unit kSizeUnits[] = {{"", 1},         {"b", 1},        {"k", 0x1p10},   {"kib", 0x1p10},
                               {"kb", 1e3},     {"m", 0x1p20},   {"mib", 0x1p20}, {"mb", 1e6},
                               {"g", 0x1p30},   {"gib", 0x1p30}, {"gb", 1e9},     {"t", 0x1p40},
                               {"tib", 0x1p40}, {"tb", 1e12}};

// Leaves room to add a time to a clock reading without overflow.
constexpr double kLargestQuantity = 1e18;

struct Quantity {
  double number;
  std::string unit;
};

std::optional<Quantity> read_quantity(std::string_view text) {
  text = trimmed(text);
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || !std::isfinite(number) || std::signbit(number)) return std::nullopt;
  return Quantity{number, lowercase(trimmed({rest, text.end()}))};
}

std::optional<std::int64_t> scaled(const std::optional<Quantity>& quantity, std::span<const Unit> units) {
  if (!quantity) return std::nullopt;
  const auto unit = std::ranges::find(units, quantity->unit, &Unit::name);
  if (unit == units.end()) return std::nullopt;
  const double value = quantity->number * unit->scale;
  if (value > kLargestQuantity) throw Error("that is too large.");
  return std::llround(value);
}

template <typename Integer>
std::optional<Integer> whole_number(std::string_view text) {
  Integer value = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || rest != text.end() || text.starts_with('-')) return std::nullopt;
  return value;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replace = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replace, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

// Moves `cursor` past the text that `format` matches.
bool scan(const char*& cursor, const char* format, std::tm& fields) {
  std::tm attempt = fields;
  const char* rest = strptime(cursor, format, &attempt);
  if (rest == nullptr) return false;
  fields = attempt;
  cursor = rest;
  return true;
}

std::optional<std::int64_t> read_calendar_ms(const std::string& text, std::int64_t now_ms) {
  const char* cursor = text.c_str();
  std::tm fields{};
  const std::time_t now = now_ms / 1000;
  localtime_r(&now, &fields);
  const bool dated = scan(cursor, "%Y-%m-%dT", fields) || scan(cursor, "%Y-%m-%d ", fields);
  if (!scan(cursor, "%H:%M", fields)) return std::nullopt;
  if (!scan(cursor, ":%S", fields)) fields.tm_sec = 0;
  double fraction = 0;
  if (*cursor == '.') {
    cursor = std::from_chars(cursor, text.c_str() + text.size(), fraction, std::chars_format::fixed).ptr;
  }
  const bool zoned = dated && scan(cursor, "%z", fields);
  if (*cursor != '\0') return std::nullopt;

  const auto seconds_of = [zoned](std::tm moment) {
    const long offset = moment.tm_gmtoff;
    moment.tm_isdst = -1;
    return zoned ? timegm(&moment) - offset : std::mktime(&moment);
  };
  if (dated) {
    std::tm normalised = fields;
    timegm(&normalised);
    if (normalised.tm_mon != fields.tm_mon) return std::nullopt;  // February 30
  } else {
    constexpr std::time_t kHalfDay = 12 * 3600;
    fields.tm_mday += static_cast<int>((now - seconds_of(fields)) / kHalfDay);
  }
  return seconds_of(fields) * 1000 + std::llround(fraction * 1000);
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  const auto first = text.find_first_not_of(kBlank);
  if (first == std::string_view::npos) return text.substr(0, 0);
  return text.substr(first, text.find_last_not_of(kBlank) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

std::string suggestion(std::string_view word, const std::vector<std::string>& candidates) {
  constexpr std::size_t kLongestTypo = 80;
  constexpr std::size_t kFar = 3;
  const std::string typed = lowercase(word.substr(0, kLongestTypo));
  const std::string* nearest = nullptr;
  std::size_t least = kFar;
  for (const std::string& candidate : candidates) {
    const std::string name = lowercase(candidate);
    const bool shortened = typed.size() > kFar && name.starts_with(typed);
    const std::size_t distance = std::min(edit_distance(typed, name), shortened ? kFar - 1 : kFar);
    if (distance < least && 2 * distance <= typed.size()) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest != nullptr ? fmt::format(" Did you mean {}?", *nearest) : "";
}

bool read_switch(std::string_view text) {
  const std::string word = lowercase(trimmed(text));
  for (const char* yes : {"true", "t", "yes", "y", "on", "1"}) {
    if (word == yes) return true;
  }
  for (const char* no : {"false", "f", "no", "n", "off", "0"}) {
    if (word == no) return false;
  }
  throw Error("expected true or false.");
}

std::uint32_t read_count(std::string_view text, std::uint32_t least) {
  // Kineto's limit, under which sums of two counts still fit.
  const auto count = whole_number<std::int32_t>(trimmed(text));
  if (!count || static_cast<std::uint32_t>(*count) < least) {
    throw Error(fmt::format("expected a whole number from {} to {}.", least,
                            std::numeric_limits<std::int32_t>::max()));
  }
  return *count;
}

double read_factor(std::string_view text) {
  const auto factor = read_quantity(text);
  if (!factor || factor->number <= 1 || !(factor->unit.empty() || factor->unit == "x")) {
    throw Error("expected a number above 1, such as 3 or 1.5.");
  }
  return factor->number;
}

std::uint64_t read_size(std::string_view text) {
  const auto bytes = scaled(read_quantity(text), kSizeUnits);
  if (!bytes || *bytes == 0) throw Error("expected a size above zero, such as 500MiB or 4GiB.");
  return *bytes;
}

std::int64_t read_time_ns(std::string_view text) {
  const auto quantity = read_quantity(text);
  if (quantity && quantity->unit.empty()) {
    if (quantity->number == 0) return 0;
    throw Error(fmt::format("add a unit, as in {0}s or {0}ms.", trimmed(text)));
  }
  const auto time = scaled(quantity, kTimeUnits);
  if (!time) throw Error("expected a time such as 500ms or 2s (units: ns, us, ms, s, m, h).");
  return *time;
}

std::int64_t read_positive_time_ns(std::string_view text) {
  const std::int64_t time = read_time_ns(text);
  if (time == 0) throw Error("expected a time above zero.");
  return time;
}

wire::Schedule read_schedule(std::string_view text) {
  using wire::Schedule;
  constexpr std::uint32_t Schedule::* kFields[] = {&Schedule::skip, &Schedule::wait, &Schedule::warmup,
                                                   &Schedule::active, &Schedule::repeat};
  Schedule schedule;
  for (const std::string_view part : split(text, ',')) {
    if (part.empty()) continue;
    const auto sides = split(part, '=');
    if (sides.size() != 2) throw Error("expected NAME=N pairs, as in wait=1,warmup=1,active=3.");
    // skip_first is torch.profiler.schedule's own name for it.
    const std::string_view name = lowercase(sides[0]) == "skip_first" ? "skip" : sides[0];
    schedule.*kFields[read_choice(name, "skip|wait|warmup|active|repeat")] = read_count(sides[1]);
  }
  if (schedule.active == 0) throw Error("it would record no step: add active=N, with N at least 1.");
  return schedule;
}

std::size_t read_choice(std::string_view text, std::string_view choices) {
  const auto names = split(choices, '|');
  const auto found = std::ranges::find(names, lowercase(trimmed(text)));
  if (found != names.end()) return found - names.begin();
  std::string list(names.front());
  for (std::size_t i = 1; i < names.size(); ++i) {
    list += fmt::format("{}{}", i + 1 < names.size() ? ", " : " or ", names[i]);
  }
  throw Error(fmt::format("expected {}.{}", list, suggestion(text, {names.begin(), names.end()})));
}

std::int64_t read_wall_clock_ms(std::string_view text, std::int64_t now_ms) {
  text = trimmed(text);
  auto moment = whole_number<std::int64_t>(text);
  if (!moment) moment = read_calendar_ms(std::string(text), now_ms);
  if (!moment || *moment < 0 || *moment > std::numeric_limits<std::int64_t>::max() / 2'000'000) {
    throw Error("expected Unix milliseconds, a date and time such as 2030-01-31T14:30:00Z, or 14:30:00.");
  }
  return *moment;
}

}  // namespace kerntap::options
