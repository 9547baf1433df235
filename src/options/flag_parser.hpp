// Splits a command line into flags and operands. This is the only use of Boost.Program_options.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/error.hpp"

namespace kerntap::options {

struct Flag {
  const char* name;   // "output,o" also gives -o
  const char* value;  // its placeholder in the help; null for a switch
  const char* help;
};

// A flag with its value, or an operand.
struct Token {
  std::string flag;                 // the long name, without dashes; empty for an operand
  std::vector<std::string> values;  // none for a switch
  std::vector<std::string> words;   // as they were typed
};

struct FlagRules {
  bool keeps_unknown = false;  // as tokens, in place of throwing UnknownFlag
  // The flag and the value that a word stands for, or two empty texts to parse it as usual.
  std::function<std::pair<std::string, std::string>(const std::string& word)> rewrite{};
};

class UnknownFlag : public Error {
 public:
  UnknownFlag(const std::string& message, std::string typed) : Error(message), word(std::move(typed)) {}

  std::string word;
};

// --help and -h are always known. Throws Error.
std::vector<Token> parse_flags(const std::vector<std::string>& words, const std::vector<Flag>& flags,
                               const FlagRules& rules = {});

std::string describe_flags(const std::vector<Flag>& flags);

}  // namespace kerntap::options
