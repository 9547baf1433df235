#include "file_arguments.hpp"

#include <fmt/format.h>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <charconv>
#include <cmath>
#include <sstream>

#include "options/values.hpp"
#include "support/error.hpp"

namespace kerntap::launcher {

namespace po = boost::program_options;

CommandLine::CommandLine(std::string command, std::string_view usage, const std::vector<Flag>& flags,
                         const Arguments& arguments)
    : command_(std::move(command)) {
  po::options_description options("Options", 100);
  for (const Flag& flag : flags) {
    if (flag.value == nullptr) {
      options.add_options()(flag.name, flag.help);
    } else {
      options.add_options()(flag.name, po::value<std::string>()->value_name(flag.value), flag.help);
    }
  }
  options.add_options()("help,h", "Show this help");
  try {
    // An abbreviation in a script would break when a flag is added.
    const int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
    for (const po::option& option :
         po::command_line_parser(arguments).options(options).style(style).run().options) {
      auto& values = option.string_key.empty() ? operands_ : values_[option.string_key];
      values.insert(values.end(), option.value.begin(), option.value.end());
    }
  } catch (const po::unknown_option& error) {
    std::vector<std::string> known;
    for (const auto& option : options.options()) known.push_back("--" + option->long_name());
    const std::string guess = options::suggestion(error.get_option_name(), known);
    if (!guess.empty()) throw Error(fmt::format("{}.{}", error.what(), guess));
    reject(error.what());
  } catch (const po::error& error) {
    reject(error.what());
  }
  if (!asked_for_help()) return;
  std::ostringstream help;
  help << usage << '\n' << options;
  print_result(help.str());
}

std::vector<std::string> CommandLine::all(const std::string& flag) const {
  return has(flag) ? values_.at(flag) : std::vector<std::string>{};
}

std::optional<std::string> CommandLine::text(const std::string& flag) const {
  if (!has(flag)) return {};
  if (values_.at(flag).size() > 1) reject(fmt::format("--{} is given more than once", flag));
  return values_.at(flag).front();
}

std::size_t CommandLine::count(const std::string& flag, std::size_t otherwise) const {
  const auto word = text(flag);
  if (!word) return otherwise;
  std::size_t number = 0;
  const char* end = word->data() + word->size();
  if (std::from_chars(word->data(), end, number).ptr != end || number == 0) {
    reject(fmt::format("--{} needs a whole number above 0, not '{}'", flag, *word));
  }
  return number;
}

double CommandLine::percentage(const std::string& flag, double otherwise) const {
  const auto word = text(flag);
  if (!word) return otherwise;
  double number = -1;
  const char* end = word->data() + word->size() - (word->ends_with('%') ? 1 : 0);
  if (std::from_chars(word->data(), end, number).ptr != end || !std::isfinite(number) || number < 0) {
    reject(fmt::format("--{} needs a percentage such as 10 or 2.5%, not '{}'", flag, *word));
  }
  return number / 100;
}

void CommandLine::reject(std::string_view why) const {
  throw Error(fmt::format("{}; see `kerntap {} --help`", why, command_));
}

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw system_failure("cannot write to standard output");
  }
}

}  // namespace kerntap::launcher
