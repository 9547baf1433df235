// How a process ended, when it did not say so itself.
#pragma once

#include <cstdint>
#include <optional>

#include "support/descriptor.hpp"
#include "wire/area.hpp"

namespace kerntap::collect {

struct Ending {
  wire::EndReason reason = wire::EndReason::Killed;  // or Exit, Exec or Terminated
  int signal = 0;                                    // 0: none, or unknown
  int exit_status = 0;
};

// Learns the wait status of a process that is not the collector's child. Linux tells it reliably from 6.15
// on. Before that, it is known only for a failure, and only if the process is seen as a zombie.
class ExitWatch {
 public:
  explicit ExitWatch(int pid);

  // For a process that has let go of its memory. Nothing while it is worth asking again.
  std::optional<Ending> ending(std::int64_t now_ns);

 private:
  int pid_;
  Descriptor handle_;
  std::int64_t first_asked_ns_ = 0;
};

}  // namespace kerntap::collect
