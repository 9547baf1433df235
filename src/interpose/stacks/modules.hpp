// Ties return addresses to the files that they are in, at the time they are seen.
#pragma once

#include <atomic>
#include <span>

#include "interpose/writer/definer.hpp"

namespace kerntap::interpose::stacks {

// Defines each module that `addresses` reach, and fills `frames`, which is as long.
void locate(Definer definer, std::span<void* const> addresses, std::span<wire::NativeFrame> frames);

// Rises when a library is unloaded, after which an address may mean something else.
inline std::atomic<std::uint64_t> unload_count{0};
void after_dlclose();

}  // namespace kerntap::interpose::stacks
