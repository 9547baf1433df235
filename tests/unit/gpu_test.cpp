#include <map>
#include <sstream>

#include "formats/readers.hpp"
#include "interpose/writer/arguments.hpp"
#include "tests/unit/catch.hpp"
#include "trace/occupancy.hpp"
#include "wire/clock_pair.hpp"

using namespace kerntap;

namespace {

constexpr const char* kH100 = R"({"computeMajor": 9, "computeMinor": 0, "maxThreadsPerBlock": 1024,
  "maxThreadsPerMultiprocessor": 2048, "regsPerBlock": 65536, "regsPerMultiprocessor": 65536,
  "sharedMemPerBlock": 49152, "sharedMemPerMultiprocessor": 233472, "numSms": 132})";

// The integers and lists of integers in the first JSON object, as the shim records them.
std::string recorded(const std::string& json) {
  interpose::Arguments<1024> arguments;
  std::istringstream text(json.substr(0, json.find('}')));
  for (std::string key; std::getline(std::getline(text, key, '"'), key, '"'); text.clear()) {
    std::int64_t value = 0;
    char mark = 0;
    if (!(text >> mark) || mark != ':') continue;
    if ((text >> std::ws).peek() == '[') {
      arguments.key(key).begin_list();
      while (text >> mark && mark != ']' && text >> value) arguments.value(value);
      arguments.end_list();
    } else if (text >> value) {
      arguments.add(key, value);
    }
  }
  return {arguments.bytes().begin(), arguments.bytes().end()};
}

std::optional<trace::Occupancy> estimate(const std::string& device, const std::string& kernel) {
  return trace::estimate_occupancy(trace::ArgumentList(recorded(device)),
                                   trace::ArgumentList(recorded(kernel)));
}

// The distinct launch shapes in a Kineto trace, each with Kineto's estimates.
struct KinetoShapes : trace::Sink {
  void event(const trace::Event& event) override {
    if (event.category != trace::Category::Kernel) return;
    std::string shape;
    std::map<std::string, double> numbers;
    for (const auto& [key, value] : event.arguments) {
      std::string text;
      if (const auto* real = std::get_if<double>(&value)) numbers[std::string(key)] = *real;
      if (const auto* list = std::get_if<trace::Json>(&value)) text = list->text;
      if (const auto* integer = std::get_if<std::int64_t>(&value)) {
        numbers[std::string(key)] = static_cast<double>(*integer);
        text = std::to_string(*integer);
      }
      if (key == "grid" || key == "block" || key == "registers per thread" || key == "shared memory")
        shape.append(shape.empty() ? "\"" : ", \"").append(key).append("\": ").append(text);
    }
    shapes.emplace(shape, numbers);
  }

  void end(const trace::TraceInfo& info) override {
    for (const auto& [key, json] : info.properties) {
      if (key == "deviceProperties") devices = json;
    }
  }

  std::map<std::string, std::map<std::string, double>> shapes;
  std::string devices;
};

}  // namespace

TEST_CASE("occupancy equals Kineto's on real GPUs, wherever Kineto has one") {
  const std::filesystem::path folder = SOURCE_ROOT "/../shared/traces";
  if (!std::filesystem::exists(folder)) {
    WARN("skipped: there are no real traces in " << folder);
    return;
  }
  const std::string name =
      GENERATE("alexnet-sync-a100-2023", "nccl-args-a100-2024", "ns-epoch-v100-2024", "qwen-stacks-h100");
  KinetoShapes kineto;
  formats::read_json_trace(folder / (name + ".json.gz"), kineto);
  REQUIRE(kineto.shapes.size() > 10);
  for (const auto& [shape, theirs] : kineto.shapes) {
    CAPTURE(name, shape);
    const trace::Occupancy ours = estimate(kineto.devices, shape).value_or(trace::Occupancy{});
    CHECK(ours.blocks_per_sm == Approx(theirs.at("blocks per SM")).margin(1e-6));
    CHECK(ours.warps_per_sm == Approx(theirs.at("warps per SM")).margin(1e-6));
    const auto percent = static_cast<double>(ours.percent.value_or(-1));
    if (theirs.at("shared memory") <= 48 << 10) {
      CHECK(percent == theirs.at("est. achieved occupancy %"));
    } else {
      CHECK(theirs.at("est. achieved occupancy %") == 0);
      CHECK((percent > 0 || ours.warps_per_sm < 0.32));
    }
  }
}

TEST_CASE("occupancy is bounded by the grid, by registers and by shared memory") {
  const auto [kernel, percent] = GENERATE(table<std::string, int>({
      {R"("grid": [66, 2, 1], "block": [16, 16, 2], "registers per thread": 32)", 25},
      {R"("grid": [9999, 1, 1], "block": [256, 1, 1], "registers per thread": 32)", 100},
      {R"("grid": [9999, 1, 1], "block": [256, 1, 1], "registers per thread": 128)", 25},
      {R"("grid": [9999, 1, 1], "block": [512, 1, 1], "shared memory": 115712)", 50},
      {R"("grid": [9999, 1, 1], "block": [512, 1, 1], "shared memory": 115713)", 25},
      {R"("grid": [2147483647, 65535, 65535], "block": [1024, 1, 1])", 100},
  }));
  CAPTURE(kernel);
  CHECK(estimate(kH100, kernel).value_or(trace::Occupancy{}).percent == percent);
}

TEST_CASE("an unknown GPU has no percentage, and an absurd launch no occupancy") {
  std::string future = kH100;
  future.insert(future.find('9'), "9");
  const auto known =
      estimate(future, R"("grid": [33, 1, 1], "block": [64, 1, 1])").value_or(trace::Occupancy{});
  CHECK(known.blocks_per_sm == 0.25);
  CHECK(known.warps_per_sm == 0.5);
  CHECK(!known.percent);
  CHECK(!estimate("{}", R"("grid": [1, 1, 1], "block": [1, 1, 1])"));
  CHECK(!estimate(kH100, R"("grid": [1, -1, 1], "block": [1, 1, 1])"));
  CHECK(!estimate(kH100, R"("grid": [1, 1, 1], "block": [65536, 65536, 1])"));
  CHECK(!estimate(kH100, R"("grid": [1], "block": 1)"));
}

TEST_CASE("of a few pairs of clock readings, the least interrupted is kept") {
  const std::array<wire::Ticks, 10> ticks{0, 900, 1000, 1040, 2000, 2020, 3000, 3500, 4000, 4020};
  std::size_t read = 0;
  const wire::ClockPair pair =
      wire::closest_pair([&] { return ticks.at(read++); }, [&] { return static_cast<std::int64_t>(read); });
  CHECK(pair.ticks == 2010);
  CHECK(pair.ns == 5);
}
