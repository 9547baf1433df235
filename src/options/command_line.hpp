// The command lines of run, env and trigger, whose flags are the table of options.
#pragma once

#include <string>
#include <vector>

#include "options/request.hpp"

namespace kerntap::options {

struct CommandLine {
  std::vector<Assignment> assignments;
  std::vector<std::string> operands;
  bool help = false;
};

// For `run`, the first word that is neither a flag nor a flag's value begins the program's own arguments.
CommandLine read_command_line(Command command, const std::vector<std::string>& arguments);

}  // namespace kerntap::options
