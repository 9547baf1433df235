// How well a kernel's launch can fill its GPU: the estimates that Kineto gives, from the launch's shape.
#pragma once

#include <optional>

#include "replay/definitions.hpp"

namespace kerntap::trace {

struct Occupancy {
  double blocks_per_sm = 0;
  double warps_per_sm = 0;
  std::optional<std::int64_t> percent;  // none for a GPU that is newer than NVIDIA's calculator
};

// From a device's properties and a kernel's arguments. Empty if a figure is missing or absurd.
std::optional<Occupancy> estimate_occupancy(const ArgumentList& device, const ArgumentList& kernel);

}  // namespace kerntap::trace
