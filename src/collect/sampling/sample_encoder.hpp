// Turns samples into the blocks of one recording. Each name and stack is defined once.
#pragma once

#include <span>

#include "collect/sampling/sample_log.hpp"

namespace kerntap::collect {

class SampleEncoder {
 public:
  // The blocks are framed.
  std::vector<std::string> encode(std::span<const LoggedSample> samples);

 private:
  wire::Id define(wire::Definition what, std::string_view bytes);
  wire::Stack define(const SeenStack& stack);

  std::unordered_map<std::string, wire::Id> ids_;  // by kind and content
  std::string records_;
};

}  // namespace kerntap::collect
