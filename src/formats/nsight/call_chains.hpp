// Nsight's stacks. It stores a whole chain for each call and sample, and they become one tree of frames.
#pragma once

#include <tuple>
#include <vector>

#include "formats/nsight/database.hpp"
#include "trace/event.hpp"

namespace kerntap::formats::nsight {

// Sends each node to the sink once.
class FrameTree {
 public:
  struct Link {
    std::int64_t symbol = 0;  // ids of strings
    std::int64_t module = 0;
    bool is_unresolved = false;
  };

  FrameTree(Database& database, trace::Sink& sink) : database_(database), sink_(sink) {}

  // `chain` has the innermost first. None if the tree is full.
  trace::FrameId add(std::span<const Link> chain);
  // `chain` without the frames of CUDA and the profiler at its inner end.
  std::span<const Link> from_the_caller(std::span<const Link> chain);

 private:
  Database& database_;
  trace::Sink& sink_;
  std::map<std::tuple<trace::FrameId, std::int64_t, std::int64_t>, trace::FrameId> nodes_;
};

// One pass over a table of chains, which needs neither an index nor memory for each chain.
class CallChains {
 public:
  CallChains(Database& database, std::string_view table);

  // Ids must not fall from call to call. Valid until the next call, and empty if there is no such chain.
  std::span<const FrameTree::Link> at(std::int64_t id);

 private:
  Query rows_;
  bool has_row_;
  std::optional<std::int64_t> id_;
  std::vector<FrameTree::Link> chain_;
};

}  // namespace kerntap::formats::nsight
