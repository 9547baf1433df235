// Where the host waited for the GPU. A call's name does not settle that: cudaMemcpyAsync to pageable memory
// returns only when the stream has drained, and so does cudaFree.
#pragma once

#include <cstdint>
#include <functional>
#include <unordered_map>
#include <vector>

#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {

struct Wait {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::int64_t cost_ns = 0;
  std::uint64_t turn = 0;  // launches, asynchronous copies and frees up to it
  std::uint64_t correlation = 0;
  SiteId site = 0;
  TextId call = 0;
  std::int32_t step = kNoStep;
};

class WaitsVisitor final : public Visitor {
 public:
  // `on_wait` gets each sync and blocking copy at once, and the other waits from `finish`.
  WaitsVisitor(const Timeline& timeline, std::function<void(const Wait&)> on_wait)
      : timeline_(timeline), on_wait_(std::move(on_wait)) {}

  void enter(const HostVisit& visit) override;
  void gpu(const GpuWork& work) override;
  // The waits in calls that are not named for waiting.
  std::vector<Wait> finish();

 private:
  struct Suspect {
    Wait wait;
    bool is_proven = false;
    bool is_part_of_sync = false;
  };
  struct LatestCall {
    std::int64_t end = std::numeric_limits<std::int64_t>::min();
    bool is_copy = false;
    Wait wait;
    std::optional<std::size_t> suspect;
  };

  const Timeline& timeline_;
  std::function<void(const Wait&)> on_wait_;
  std::uint64_t turn_ = 0;
  std::unordered_map<std::uint32_t, LatestCall> latest_;  // by thread
  std::vector<Suspect> suspects_;                         // by start
  std::size_t first_open_ = 0;
};

}  // namespace kerntap::analysis
