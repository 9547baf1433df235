// The one table of options. Flags, variables, config keys, help, the man page and completion derive from it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "options/options.hpp"

namespace kerntap::options {

inline constexpr std::string_view kVariablePrefix = "KERNTAP_";

enum class Group : std::uint8_t { Output, Cycles, Window, Content, Flight, Setup };

// Where an option means something. `run` and `env` both launch.
enum class Scope : std::uint8_t { Launch, Trigger, Both };

struct Option {
  std::string_view name;
  char letter = 0;
  Group group;
  Scope scope = Scope::Both;
  std::string_view placeholder{};     // "DIR", or the choices as "a|b"; empty for a switch
  std::string_view example = "true";  // a valid value other than the default
  std::string_view help;
  // Throws Error, saying what was expected.
  void (*apply)(Options& options, std::string_view value);
  // Rewrites a value that depends on the current folder or time as one that does not. May be null.
  std::string (*resolve)(std::string_view value) = nullptr;
  // Its value is paths with colons between them, and a second flag adds to the first.
  bool repeats = false;

  [[nodiscard]] bool is_switch() const { return placeholder.empty(); }
  [[nodiscard]] bool serves(Command command) const {
    return scope == Scope::Both || (scope == Scope::Trigger) == (command == Command::Trigger);
  }
  [[nodiscard]] std::string flag() const { return "--" + std::string(name); }
  [[nodiscard]] std::string key() const;
  [[nodiscard]] std::string variable() const { return std::string(kVariablePrefix) + key(); }
};

// In the order of the help: each group's options are together.
std::span<const Option> table();

// Null if there is none of that name.
const Option* find_option(std::string_view name);

std::string_view title(Group group);

// `name` in capitals, with underscores for dashes.
std::string as_key(std::string_view name);

}  // namespace kerntap::options
