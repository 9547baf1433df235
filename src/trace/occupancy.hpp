// How well a kernel's launch can fill its GPU: the estimates that Kineto gives, from the launch's shape.
#pragma once

#include <map>

#include "trace/event.hpp"

namespace kerntap::trace {

// Empty if a figure is missing or absurd.
std::optional<Occupancy> estimate_occupancy(const Device& device, const Kernel& kernel);

// Gives an occupancy to each kernel that has none.
class OccupancyFilter final : public Filter {
 public:
  // The source may add to `devices` as it goes.
  OccupancyFilter(Sink& next, const Devices& devices) : Filter(next), devices_(devices) {}

  void event(const Event& event) override;

 private:
  using Launch = std::array<std::int64_t, 9>;  // a device and a kernel's figures

  const std::optional<Occupancy>& estimate(std::int64_t index, const Device& device, const Kernel& kernel);

  const Devices& devices_;
  std::map<Launch, std::optional<Occupancy>> known_;
};

}  // namespace kerntap::trace
