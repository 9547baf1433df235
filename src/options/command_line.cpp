#include "options/command_line.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "options/flag_parser.hpp"
#include "options/parsing.hpp"
#include "support/error.hpp"

namespace kerntap::options {
namespace {

// The option that `word` names with no value attached, or null.
const Option* bare_flag(std::string_view word) {
  if (word.starts_with("--")) return find_option(word.substr(2));
  if (word.size() != 2 || word[0] != '-') return nullptr;
  const auto found = std::ranges::find(table(), word[1], &Option::letter);
  return found != table().end() ? &*found : nullptr;
}

// The parser would take the program's flags for ours, so it sees only what comes before the program.
std::size_t count_own_words(Command command, const std::vector<std::string>& arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (word == "--" || (command == Command::Run && !word.starts_with('-'))) return i;
    const Option* option = bare_flag(word);
    if (option == nullptr || option->is_switch()) continue;
    ++i;
    if (i == arguments.size() || arguments[i].starts_with("--") || bare_flag(arguments[i]) != nullptr) {
      throw Error(fmt::format("{0} needs a value, as in {0} {1}.", word, option->example));
    }
  }
  return arguments.size();
}

// Gives a switch its value, so that it never takes the next word.
std::pair<std::string, std::string> spell_out_switch(const std::string& word) {
  const bool negated = word.starts_with("--no-");
  const Option* option = negated ? find_option(std::string_view(word).substr(5)) : bare_flag(word);
  if (option == nullptr || !option->is_switch()) return {};
  return {std::string(option->name), negated ? "false" : "true"};
}

std::vector<Token> tokenize(const std::vector<std::string>& words) {
  std::deque<std::string> names;
  std::vector<Flag> flags;
  for (const Option& option : table()) {
    names.push_back(option.letter != 0 ? fmt::format("{},{}", option.name, option.letter)
                                       : std::string(option.name));
    flags.push_back({names.back().c_str(), "VALUE", ""});
  }
  return parse_flags(words, flags, {.keeps_unknown = true, .rewrite = spell_out_switch});
}

Error unknown_flag(Command command, const std::string& word) {
  std::vector<std::string> flags{"--help"};
  for (const Option& option : table()) {
    if (option.serves(command)) flags.push_back(option.flag());
  }
  const std::string flag = word.substr(0, word.find('='));
  const std::string hint = suggestion(flag, flags);
  return Error(
      fmt::format("unknown option {}.{}", excerpt(flag), hint.empty() ? " --help lists the options." : hint));
}

Error misplaced_flag(const Option& option) {
  if (option.scope == Scope::Trigger) {
    return Error(fmt::format("{0} is for a running program: kerntap trigger PID {0}", option.flag()));
  }
  return Error(option.flag() +
               " is fixed when the program starts: give it to kerntap run, not to a trigger.");
}

std::string as_written(const Token& token) {
  std::string text;
  for (const std::string& word : token.words) text += (text.empty() ? "" : " ") + excerpt(word);
  return text.empty() ? "--" + token.flag : text;
}

std::string wrapped(std::string_view text, std::size_t indent) {
  constexpr std::size_t kWidth = 100;
  std::string lines;
  std::size_t column = indent;
  for (const std::string_view word : split(text, ' ')) {
    if (column + word.size() >= kWidth) {
      lines += '\n' + std::string(indent, ' ');
      column = indent;
    }
    lines += fmt::format(" {}", word);
    column += word.size() + 1;
  }
  return lines;
}

}  // namespace

CommandLine read_command_line(Command command, const std::vector<std::string>& arguments) {
  auto rest = arguments.begin() + static_cast<std::ptrdiff_t>(count_own_words(command, arguments));
  const std::vector<Token> tokens = tokenize({arguments.begin(), rest});
  CommandLine line;
  line.help = std::ranges::find(tokens, "help", &Token::flag) != tokens.end();
  if (line.help) return line;

  for (const Token& token : tokens) {
    if (token.flag.empty()) {
      line.operands.push_back(token.values.at(0));
      continue;
    }
    const Option* option = find_option(token.flag);
    if (option == nullptr) throw unknown_flag(command, as_written(token));
    if (!option->serves(command)) throw misplaced_flag(*option);
    line.assignments.push_back(assign(*option, token.values.at(0), Source::Flag, as_written(token)));
  }
  if (rest != arguments.end() && *rest == "--") ++rest;
  line.operands.insert(line.operands.end(), rest, arguments.end());
  return line;
}

std::string describe(Command command) {
  constexpr std::size_t kIndent = 27;
  std::string text;
  const Option* previous = nullptr;
  for (const Option& option : table()) {
    if (!option.serves(command)) continue;
    if (previous == nullptr || previous->group != option.group) {
      text += fmt::format("{}{}:\n", previous != nullptr ? "\n" : "", title(option.group));
    }
    previous = &option;
    std::string usage =
        fmt::format("  {}{} {}", option.letter != 0 ? fmt::format("-{}, ", option.letter) : "", option.flag(),
                    option.placeholder);
    usage +=
        usage.size() <= kIndent ? std::string(kIndent - usage.size(), ' ') : '\n' + std::string(kIndent, ' ');
    text += usage + wrapped(option.help, kIndent) + '\n';
  }
  return text +
         "\nEach option is also a variable (KERNTAP_MAX_SIZE=1GiB) and a key for --config (MAX_SIZE=1GiB).\n"
         "A flag beats a variable, which beats the file. --no-shapes turns off --shapes, and so on.\n";
}

}  // namespace kerntap::options
