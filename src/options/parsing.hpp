// Readers for the kinds of value that options take. Each throws Error, saying what it expected.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "wire/settings.hpp"

namespace kerntap::options {

std::string_view trimmed(std::string_view text);
std::string lowercase(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);

// " Did you mean X?" for the candidate nearest to `word`, or nothing if none is near.
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

bool read_switch(std::string_view text);
std::uint32_t read_count(std::string_view text, std::uint32_t least = 0);
double read_factor(std::string_view text);
std::uint64_t read_size(std::string_view text);
std::int64_t read_time_ns(std::string_view text);
std::int64_t read_positive_time_ns(std::string_view text);
wire::Schedule read_schedule(std::string_view text);

// The position of `text`, in any letter case, among `choices` ("a|b|c").
std::size_t read_choice(std::string_view text, std::string_view choices);

// Unix milliseconds, from the same, an ISO 8601 date and time, or the HH:MM:SS nearest to `now_ms`.
std::int64_t read_wall_clock_ms(std::string_view text, std::int64_t now_ms);

}  // namespace kerntap::options
