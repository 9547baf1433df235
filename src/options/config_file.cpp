#include "options/config_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "options/kineto_keys.hpp"
#include "options/parsing.hpp"
#include "support/descriptor.hpp"
#include "support/error.hpp"

namespace kerntap::options {
namespace {

constexpr std::size_t kLargestFile = 64 << 10;

bool begins_with_quote(std::string_view text) { return text.starts_with('"') || text.starts_with('\''); }

std::string_view unquoted(std::string_view value) {
  const bool quoted = value.size() >= 2 && begins_with_quote(value) && value.front() == value.back();
  return quoted ? value.substr(1, value.size() - 2) : value;
}

std::string key_of(std::string_view line) {
  const std::string key = as_key(trimmed(line.substr(0, line.find('='))));
  return key.starts_with(kVariablePrefix) ? key.substr(kVariablePrefix.size()) : key;
}

// Kineto begins a comment at any #. Names hold it too (Optimizer.step#Adam.step), so quotes protect it, and
// after our own keys it must follow a blank.
std::string_view without_comment(std::string_view line) {
  constexpr auto kNone = std::string_view::npos;
  auto hash = line.find('#');
  if (const auto equals = line.find('='); equals < hash) {
    const std::string_view value = trimmed(line.substr(equals + 1));
    const auto closing = begins_with_quote(value) ? value.find(value.front(), 1) : kNone;
    if (closing != kNone) {
      hash = line.find('#', value.data() - line.data() + closing);
    } else if (std::ranges::find(table(), key_of(line), &Option::key) != table().end()) {
      hash = std::min(line.find(" #"), line.find("\t#"));
    }
  }
  return trimmed(line.substr(0, hash));
}

std::vector<std::string> known_keys() {
  std::vector<std::string> keys;
  for (const Option& option : table()) keys.push_back(option.key());
  for (const KinetoKey& kineto : kineto_keys()) keys.emplace_back(kineto.key);
  return keys;
}

class ConfigReader {
 public:
  explicit ConfigReader(Command command) : command_(command) {}

  void read_line(std::string_view line, const std::string& origin) {
    const auto equals = line.find('=');
    const std::string key = key_of(line);
    if (equals == std::string_view::npos || key.empty()) throw Error(origin + ": expected KEY=VALUE.");
    const std::string_view value = unquoted(trimmed(line.substr(equals + 1)));

    if (const auto option = std::ranges::find(table(), key, &Option::key); option != table().end()) {
      set(*option, value, origin);
    } else if (const auto kineto = std::ranges::find(kineto_keys(), key, &KinetoKey::key);
               kineto != kineto_keys().end()) {
      read_kineto(*kineto, value, origin);
    } else {
      ignore(origin, "the key is unknown." + suggestion(key, known_keys()));
    }
  }

  // Kineto's files may hold keys that exclude each other, and Kineto lets one win.
  Request finish() {
    overrule("ACTIVITIES_ITERATIONS", [](const Option& option) { return option.name == "duration"; });
    overrule("PROFILE_START_ITERATION", [](const Option& option) { return option.name == "start-at"; });
    overrule("ACTIVITIES_ENABLED", [](const Option& option) { return option.group == Group::Window; });
    return std::move(request_);
  }

 private:
  void ignore(const std::string& origin, std::string_view reason) {
    request_.warnings.push_back(fmt::format("{} has no effect: {}", origin, reason));
  }

  void set(const Option& option, std::string_view value, const std::string& origin) {
    if (option.name == "config") throw Error(origin + ": a config file cannot name another.");
    Assignment assignment = assign(option, value, Source::File, origin);
    if (option.serves(command_)) {
      request_.assignments.push_back(std::move(assignment));
    } else {
      ignore(origin, option.scope == Scope::Launch ? "it is fixed when the program starts"
                                                   : "only a trigger takes it");
    }
  }

  void read_kineto(const KinetoKey& kineto, std::string_view value, const std::string& origin) {
    std::string translated;
    try {
      translated = kineto.translate(value);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: {}", origin, error.what()));
    }
    if (kineto.option.empty()) {
      if (!translated.empty()) ignore(origin, kineto.note);
      return;
    }
    const Option& option = *find_option(kineto.option);
    if (translated.empty()) {
      // The later line wins, also when it goes back to the default.
      if (kineto_origins_.erase(kineto.key) != 0) {
        std::erase_if(request_.assignments,
                      [&](const Assignment& earlier) { return earlier.option == &option; });
      }
      return;
    }
    if (kineto.key == "ACTIVITIES_ENABLED" && command_ == Command::Trigger) {
      throw Error(origin + ": the file turns the request off. Remove the line to record.");
    }
    set(option, translated, origin);
    kineto_origins_[kineto.key] = origin;
  }

  void overrule(std::string_view key, bool (*loses)(const Option&)) {
    const auto winner = kineto_origins_.find(key);
    if (winner == kineto_origins_.end()) return;
    std::erase_if(request_.assignments, [&](const Assignment& assignment) {
      if (loses(*assignment.option)) ignore(assignment.origin, winner->second + " overrules it");
      return loses(*assignment.option);
    });
  }

  Command command_;
  Request request_;
  std::map<std::string_view, std::string> kineto_origins_;  // of the Kineto keys that set an option
};

}  // namespace

Request parse_config(Command command, std::string_view text, const std::string& file_name) {
  if (text.find('\0') != std::string_view::npos) {
    throw Error(file_name + " is binary or UTF-16. Save it as UTF-8 text.");
  }
  if (constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF"; text.starts_with(kByteOrderMark)) {
    text.remove_prefix(kByteOrderMark.size());
  }
  ConfigReader reader(command);
  std::size_t number = 0;
  for (std::string_view line : split(text, text.find('\n') != std::string_view::npos ? '\n' : '\r')) {
    ++number;
    line = without_comment(line);
    if (!line.empty()) reader.read_line(line, fmt::format("{}:{}: {}", file_name, number, excerpt(line)));
  }
  return reader.finish();
}

Request read_config(Command command, const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw system_failure("cannot open the config file " + path);
  std::string text(kLargestFile + 1, '\0');
  std::size_t size = 0;
  while (const ssize_t count = ::read(file.get(), text.data() + size, text.size() - size)) {
    if (count < 0) throw system_failure("cannot read the config file " + path);
    size += count;
    if (size > kLargestFile) {
      throw Error(fmt::format("{} is larger than a config file may be ({} KiB).", path, kLargestFile >> 10));
    }
  }
  text.resize(size);
  return parse_config(command, text, path);
}

}  // namespace kerntap::options
