// What each step and each cycle of one run did: the raw material of diff and check.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "analysis/summary/totals.hpp"

namespace kerntap::analysis {

// The first five are Kind's. The last two are of memory, and have no series.
enum class Measure : std::uint8_t { Kernel, Copy, Call, Operator, Range, Bytes, Site, Module, Peak, Leak };
enum class Unit : std::uint8_t { Step, Cycle };  // Cycle: what lies in no step

inline constexpr std::string_view kWholeStep = "whole step";  // the name of every step's range

// Holds no line number and no address, so that it outlives edits and relinking.
struct MetricKey {
  Unit unit = Unit::Step;
  Measure measure = Measure::Kernel;
  std::string name;
  bool is_communication = false;  // a fact about a kernel, and no part of the key

  auto operator<=>(const MetricKey& other) const {
    return std::tie(unit, measure, name) <=> std::tie(other.unit, other.measure, other.name);
  }
  bool operator==(const MetricKey& other) const { return std::is_eq(*this <=> other); }
};

struct Sample {
  std::int64_t count = 0;  // for Measure::Bytes, the bytes
  std::int64_t ns = 0;
  double squared_ns = 0;  // summed over the single durations
  std::int64_t longest_ns = 0;

  Sample& operator+=(const Sample& other);
};

struct Place {
  std::string source;  // without folders, which differ between checkouts
  std::string function;
  auto operator<=>(const Place&) const = default;
};

struct Series {
  std::map<std::int64_t, Sample> units;  // only those in which it occurs
  std::map<Place, Sample> places;
};

struct Samples {
  std::int64_t steps = 0;
  std::set<std::int64_t> cycles;
  std::map<MetricKey, Series> series;

  void merge(const Samples& other);
};

class SamplesVisitor final : public Visitor {
 public:
  explicit SamplesVisitor(const Timeline& timeline) : timeline_(timeline) {}

  void leave(const HostVisit& visit) override;
  void gpu(const GpuWork& work) override;
  [[nodiscard]] Samples finish(std::int64_t cycle);

 private:
  struct Collected {
    std::unordered_map<std::int32_t, Sample> steps;
    std::unordered_map<SiteId, Sample> sites;
  };

  void add(Measure measure, std::uint32_t id, std::int32_t step, SiteId site, std::int64_t count,
           std::int64_t ns);
  void add_modules_to_parents();

  const Timeline& timeline_;
  std::map<std::tuple<Unit, Measure, std::uint32_t>, Collected> collected_;  // by name, site or module
};

}  // namespace kerntap::analysis
