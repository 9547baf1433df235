// Takes what writers have published in a shared area. Any byte of the area may be wrong or changing.
#pragma once

#include <functional>
#include <vector>

#include "wire/area.hpp"
#include "wire/recording_format.hpp"

namespace kerntap::collect {

class ChunkReader {
 public:
  enum class Scope : std::uint8_t {
    FullChunks,
    Published,  // open chunks too
    Final,      // the writers are gone
  };
  using Take = std::function<void(wire::Epoch, const wire::BlockHeader&, wire::Bytes)>;

  explicit ChunkReader(wire::Area& area) : area_(area) {}

  // Hands over each writer's new bytes in order, and frees finished chunks. Returns how many it freed.
  std::size_t drain(Scope scope, const Take& take);

  // Whether the area has ever held something that no writer could have written.
  [[nodiscard]] bool saw_damage() const { return saw_damage_; }

 private:
  struct Ready {
    std::uint64_t sequence;
    std::uint32_t index;
    wire::ChunkState state;
  };

  void find_ready(Scope scope);

  wire::Area& area_;
  std::vector<Ready> ready_;
  std::vector<std::uint32_t> taken_;  // bytes of each chunk
  bool saw_damage_ = false;
};

}  // namespace kerntap::collect
