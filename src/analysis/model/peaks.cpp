#include "analysis/model/peaks.hpp"

#include <algorithm>
#include <set>

namespace kerntap::analysis {
namespace {

struct Model {
  std::array<std::string_view, 3> words;  // all are in its name
  std::array<double, 6> teraflops;        // in the order of Precision
  double gigabytes_per_second;
};

// NVIDIA's data sheets, without sparsity. All but fp32 are the tensor cores', where those support the type.
// The first that fits is taken.
constexpr auto kModels = std::to_array<Model>({
    {{"V100", "PCIE"}, {7, 14, 0, 112, 0, 0}, 900},
    {{"V100"}, {7.8, 15.7, 0, 125, 0, 0}, 900},
    {{"T4"}, {0, 8.1, 0, 65, 0, 130}, 300},
    {{"A10"}, {0, 31.2, 62.5, 125, 0, 250}, 600},
    {{"A100", "80GB", "PCIe"}, {19.5, 19.5, 156, 312, 0, 624}, 1935},
    {{"A100", "80GB"}, {19.5, 19.5, 156, 312, 0, 624}, 2039},
    {{"A100", "40GB"}, {19.5, 19.5, 156, 312, 0, 624}, 1555},
    {{"A100"}, {19.5, 19.5, 156, 312, 0, 624}, 0},  // a board that does not name its memory
    {{"L4"}, {0, 30.3, 60, 121, 242, 242}, 300},
    {{"L40S"}, {0, 91.6, 183, 362, 733, 733}, 864},
    {{"H100", "PCIe"}, {51, 51, 378, 756, 1513, 1513}, 2000},
    {{"H100", "HBM3"}, {67, 67, 494, 989, 1979, 1979}, 3350},
    {{"H200", "NVL"}, {}, 4800},
    {{"H200"}, {67, 67, 494, 989, 1979, 1979}, 4800},
    {{"B200"}, {37, 75, 1125, 2250, 4500, 4500}, 7700},
    {{"GB200"}, {40, 80, 1250, 2500, 5000, 5000}, 8000},
});

std::set<std::string_view> words_of(std::string_view name) {
  std::set<std::string_view> words = {""};
  while (!name.empty()) {
    const std::string_view word = name.substr(0, name.find_first_of(" -"));
    words.insert(word);
    name.remove_prefix(std::min(word.size() + 1, name.size()));
  }
  return words;
}

}  // namespace

Peaks Peaks::overridden_by(const Peaks& given) const {
  Peaks result = *this;
  for (std::size_t i = 0; i < flops_per_second.size(); ++i) {
    if (given.flops_per_second[i] != 0) result.flops_per_second[i] = given.flops_per_second[i];
  }
  if (given.bytes_per_second != 0) result.bytes_per_second = given.bytes_per_second;
  return result;
}

Peaks peaks_of(std::string_view device) {
  const std::set<std::string_view> words = words_of(device);
  if (words.contains("MIG")) return {};  // a slice of unknown size
  for (const Model& model : kModels) {
    if (!std::ranges::all_of(model.words, [&](std::string_view word) { return words.contains(word); }))
      continue;
    Peaks peaks{.bytes_per_second = model.gigabytes_per_second * 1e9};
    std::ranges::transform(model.teraflops, peaks.flops_per_second.begin(),
                           [](double t) { return t * 1e12; });
    return peaks;
  }
  return {};
}

}  // namespace kerntap::analysis
