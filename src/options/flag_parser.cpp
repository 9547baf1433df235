#include "options/flag_parser.hpp"

#include <boost/program_options/errors.hpp>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <sstream>

namespace kerntap::options {
namespace {

namespace po = boost::program_options;

po::options_description description_of(const std::vector<Flag>& flags) {
  constexpr unsigned kWidth = 100;
  po::options_description description("Options", kWidth);
  for (const Flag& flag : flags) {
    if (flag.value == nullptr) {
      description.add_options()(flag.name, flag.help);
    } else {
      description.add_options()(flag.name, po::value<std::string>()->value_name(flag.value), flag.help);
    }
  }
  description.add_options()("help,h", "Show this help");
  return description;
}

}  // namespace

std::vector<Token> parse_flags(const std::vector<std::string>& words, const std::vector<Flag>& flags,
                               const FlagRules& rules) try {
  const po::options_description description = description_of(flags);
  po::command_line_parser parser(words);
  // Without abbreviations, a script's flags keep their meaning when a flag is added.
  parser.options(description)
      .style(po::command_line_style::unix_style & ~po::command_line_style::allow_guessing);
  if (rules.rewrite) parser.extra_parser(rules.rewrite);
  if (rules.keeps_unknown) parser.allow_unregistered();
  std::vector<Token> tokens;
  for (const po::option& option : parser.run().options)
    tokens.push_back({option.string_key, option.value, option.original_tokens});
  return tokens;
} catch (const po::unknown_option& error) {
  throw UnknownFlag(error.what(), error.get_option_name());
} catch (const po::error& error) {
  throw Error(error.what());
}

std::string describe_flags(const std::vector<Flag>& flags) {
  std::ostringstream text;
  text << description_of(flags);
  return text.str();
}

}  // namespace kerntap::options
