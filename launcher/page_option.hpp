// The --html option of report, diff and check.
#pragma once

#include <fmt/format.h>

#include "file_arguments.hpp"

namespace kerntap::launcher {

// With its value forgotten, the option would take the next trace or baseline for the page, and replace it.
inline std::optional<std::string> page_path(const CommandLine& line) {
  auto page = line.text("html");
  for (const char* suffix : {".json", ".gz", ".pftrace", ".sqlite"}) {
    if (page && page->ends_with(suffix))
      line.reject(
          fmt::format("--html needs the name of the page to write, and {} looks like a trace", *page));
  }
  return page;
}

}  // namespace kerntap::launcher
