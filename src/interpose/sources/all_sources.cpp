#include "interpose/sources/cuda/cupti/activity.hpp"
#include "interpose/sources/nvtx/ranges.hpp"
#include "interpose/sources/python/interpreter.hpp"
#include "interpose/sources/torch/attachment.hpp"

namespace kerntap::interpose {

std::span<Source* const> all_sources() {
  // Python comes before PyTorch, which uses it.
  static constexpr std::array<Source*, 4> kSources{&cupti::source, &nvtx::source, &python::source,
                                                   &torch::source};
  return kSources;
}

}  // namespace kerntap::interpose
