#include "collect/whole_run.hpp"

#include "support/say.hpp"

namespace kerntap::collect {

void Run::warn(const std::string& text, const std::string& topic) {
  constexpr std::size_t kMostWarnings = 200;
  if (warned.size() < kMostWarnings && warned.insert(topic.empty() ? text : topic).second)
    say("warning: {}", text);
}

}  // namespace kerntap::collect
