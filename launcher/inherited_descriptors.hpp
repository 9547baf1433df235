#pragma once

#include <unistd.h>

#include <filesystem>
#include <string>
#include <vector>

namespace kerntap::launcher {

// Closes each descriptor above standard error for which `should_close` is true.
template <class Predicate>
void close_descriptors(Predicate should_close) {
  std::vector<int> open_ones;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored))
    open_ones.push_back(std::stoi(entry.path().filename()));
  for (const int descriptor : open_ones) {
    if (descriptor > STDERR_FILENO && should_close(descriptor)) close(descriptor);
  }
}

}  // namespace kerntap::launcher
