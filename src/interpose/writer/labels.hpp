// Names that the program gives its threads and streams, at any time. Every segment repeats them.
#pragma once

#include <string_view>

#include "wire/records.hpp"

namespace kerntap::interpose::labels {

void set(wire::Labelled what, std::uint64_t key, std::string_view name);
// Writes all of them to the segment that has just opened.
void repeat();
void after_fork();

}  // namespace kerntap::interpose::labels
