// Nsight Systems' files. See docs/nsight-systems.md.
#pragma once

#include <cstdint>
#include <filesystem>

#include "trace/event.hpp"

namespace kerntap::formats {

// Its SQLite export. Returns the number of events that a sink has no place for, such as system calls.
std::uint64_t read_nsight_export(const std::filesystem::path& path, trace::Sink& sink);

// Whether a regular file begins as a SQLite database does, if need be after unpacking.
bool is_sqlite(const std::filesystem::path& path);

// Throws NotATrace, with the command that exports a .nsys-rep or .qdrep.
[[noreturn]] void refuse_nsight_report(const std::filesystem::path& path);

}  // namespace kerntap::formats
