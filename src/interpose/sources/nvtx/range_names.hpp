// A pushed range's name must be measured, hashed and kept, since the program may reuse its buffer. Doing the
// three apart costs a mispredicted branch each when lengths vary, so they are done together, in whole blocks.
#pragma once

#include <algorithm>
#include <cstring>
#include <string_view>

#include "interpose/host/text_blocks.hpp"
#include "interpose/writer/hash.hpp"
#include "interpose/writer/thread_state.hpp"

namespace kerntap::interpose::nvtx {

struct HashedName {
  std::string_view text;
  std::uint64_t hash;
};

inline HashedName keep_name(std::string_view name, OpenRange& range) {
  range.length = static_cast<std::uint16_t>(name.copy(range.name.data(), range.name.size()));
  return {name, hash_text(name)};
}

[[gnu::noinline]] inline HashedName measure_and_keep_name(const char* name, OpenRange& range) {
  return keep_name(std::string_view(name), range);
}

inline HashedName keep_name(const char* name, OpenRange& range) {
  constexpr std::size_t kBlock = kTextBlockSize;
  std::uint64_t hash = 0;
  for (std::size_t at = 0; at < range.name.size() && can_read_text_block(name + at); at += kBlock) {
    const std::size_t length = copy_text_block(name + at, &range.name[at]);
    hash = hash_block(hash, &range.name[at]);
    if (length == kBlock) continue;
    range.length = static_cast<std::uint16_t>(at + length);
    return {{name, at + length}, hash};
  }
  return measure_and_keep_name(name, range);
}

}  // namespace kerntap::interpose::nvtx
