// Runs the program so that whoever started the launcher can treat the launcher as the program.
#pragma once

#include <csignal>
#include <string>
#include <vector>

#include "options/options.hpp"
#include "support/descriptor.hpp"

namespace kerntap::launcher {

// Blocks the launcher's signals for as long as it lives.
class Supervisor {
 public:
  Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

  // Returns 0, or the errno of the exec.
  int start(const std::vector<std::string>& command, const std::vector<options::Variable>& variables);
  [[nodiscard]] int pid() const { return pid_; }
  // Passes signals on, and reaps other children, until the program ends. Returns its wait status.
  int wait();

  // Ends the launcher by the signal that ended the program, or returns the program's exit status.
  static int end_like(int status);

 private:
  void start_witness();
  void reap_others();
  void stop_with_program(int signal) const;
  [[nodiscard]] bool reached_program_too(const siginfo_t& signal) const;

  sigset_t original_mask_{};
  struct sigaction original_child_action_{};
  int pid_ = 0;
  int witness_pid_ = 0;
  Descriptor witness_;
};

}  // namespace kerntap::launcher
