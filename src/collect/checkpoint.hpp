// All that a recording says apart from its events.
#pragma once

#include <string>

#include "wire/recording_format.hpp"

namespace kerntap::collect {

struct Checkpoint {
  wire::Status status;
  std::string facts;  // encoded
  wire::ClockPoint first_clock;
  wire::ClockPoint clock;

  // A whole recording with no events.
  [[nodiscard]] std::string as_recording(bool is_sealed) const;
};

template <class Value>
std::string_view bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Returns 0, or the errno.
int write_at(const Descriptor& file, std::uint64_t offset, std::string_view bytes);
// Makes `path` hold `bytes`, or else not exist. Returns 0, or the errno.
int write_new_file(const std::filesystem::path& path, std::string_view bytes);
// A block's header and its bytes.
std::string framed(wire::BlockHeader block, std::string_view bytes);

}  // namespace kerntap::collect
