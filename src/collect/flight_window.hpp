// The sealed segments that one process's flight recorder still holds on disk.
#pragma once

#include <deque>
#include <filesystem>
#include <set>

#include "collect/stored_segment.hpp"

namespace kerntap::collect {

class FlightWindow {
 public:
  // The window ends at the process's last progress, not at the present, so a hang does not empty it.
  void add(std::filesystem::path recording, OpenSpans open_spans, std::int64_t progress_ns,
           std::int64_t keep_last_ns);

  // Links to all its recordings, named for `cycle`. The window itself goes on.
  [[nodiscard]] std::vector<std::filesystem::path> snapshot(std::uint32_t cycle) const;
  void clear();
  [[nodiscard]] bool is_empty() const { return recent_.empty(); }

 private:
  struct Recent {
    std::filesystem::path path;
    OpenSpans open_spans;
    std::int64_t progress_ns;
  };
  // An old recording, cut down to the threads that have been inside one span ever since.
  struct Waiting {
    std::filesystem::path path;
    std::set<std::uint32_t> writers;
  };

  void expire_oldest();

  std::deque<Waiting> waiting_;
  std::deque<Recent> recent_;
};

}  // namespace kerntap::collect
