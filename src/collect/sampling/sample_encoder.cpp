#include "collect/sampling/sample_encoder.hpp"

#include "collect/checkpoint.hpp"

namespace kerntap::collect {
namespace {

constexpr std::size_t kBlockSize = std::size_t{256} << 10;
constexpr std::size_t kLongestDefinition = 8192;
// A Python frame needs two, a native one needs one, and each stack needs its own.
constexpr std::size_t kMostIdsOfSample = 3 * wire::kMaxStackDepth + 2;

}  // namespace

wire::Id SampleEncoder::define(wire::Definition what, std::string_view bytes) {
  if (bytes.empty()) return 0;
  bytes = bytes.substr(0, kLongestDefinition);
  const auto [place, is_new] =
      ids_.try_emplace(static_cast<char>(what) + std::string(bytes), static_cast<wire::Id>(ids_.size() + 1));
  if (!is_new) return place->second;
  const std::size_t padding = -bytes.size() % wire::kRecordAlignment;
  const wire::Define record{{static_cast<std::uint16_t>(sizeof record + bytes.size() + padding),
                             wire::Kind::Define, static_cast<std::uint8_t>(what)},
                            place->second,
                            static_cast<std::uint16_t>(bytes.size())};
  records_.append(bytes_of(record)).append(bytes).append(padding, '\0');
  return place->second;
}

wire::Stack SampleEncoder::define(const SeenStack& stack) {
  using wire::Definition;
  std::string native;
  for (const SeenNativeFrame& frame : stack.native) {
    const wire::Id module = frame.module ? define(Definition::Module, *frame.module) : 0;
    native += bytes_of(wire::NativeFrame{frame.address, module});
  }
  std::string python;
  for (const SeenPythonFrame& frame : stack.python) {
    python +=
        bytes_of(wire::PythonFrame{define(Definition::Text, frame.name->function),
                                   define(Definition::Text, frame.name->file), frame.line, frame.is_entry});
  }
  return {define(Definition::NativeStack, native), define(Definition::PythonStack, python)};
}

std::vector<std::string> SampleEncoder::encode(std::span<const LoggedSample> samples) {
  std::vector<std::string> blocks;
  std::unordered_map<const SeenStack*, wire::Stack> defined{{nullptr, {}}};
  for (const LoggedSample& sample : samples) {
    if (ids_.size() + kMostIdsOfSample >= wire::kIdCount) {
      ids_.clear();
      defined = {{nullptr, {}}};
    }
    const auto& [state, gil_holder, stack] = sample.sighting;
    const auto [place, is_new] = defined.try_emplace(stack.get());
    if (is_new) place->second = define(*stack);
    const wire::Header header{sizeof(wire::ThreadSample), wire::kSampleKind,
                              static_cast<std::uint8_t>(state)};
    records_ +=
        bytes_of(wire::ThreadSample{header, sample.tid, sample.begin, sample.end, place->second, gil_holder});
    if (records_.size() >= kBlockSize || &sample == &samples.back())
      blocks.push_back(framed({.type = wire::BlockType::Samples}, std::exchange(records_, {})));
  }
  return blocks;
}

}  // namespace kerntap::collect
