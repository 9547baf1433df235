#include <fmt/core.h>

#include <algorithm>

#include "commands.hpp"
#include "support/failure_text.hpp"
#include "support/say.hpp"

namespace {

using namespace kerntap::launcher;

constexpr int kUnusableInput = 2;

}  // namespace

int main(int argc, char** argv) try {
  const Arguments words(argv + std::min(argc, 1), argv + argc);
  if (words == Arguments{"--version"}) {
    fmt::print("kerntap {}\n", KERNTAP_VERSION);
    return 0;
  }
  const auto* command = std::ranges::find(kCommands, words.empty() ? "" : words.front(), &Command::name);
  return command == kCommands.end() ? run_command(words) : command->run({words.begin() + 1, words.end()});
} catch (const std::exception& failure) {
  kerntap::say("{}", kerntap::failure_text(failure));
  return kUnusableInput;
}
