// A flame graph's data: each frame as [depth, name, its time on each side...], callers first.
#include <algorithm>
#include <array>
#include <cmath>
#include <deque>

#include "analysis/render/html_parts.hpp"
#include "support/json_text.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kMostFrames = 12'000;
constexpr std::size_t kLongestLabel = 200;

struct Frame {
  std::array<double, 2> ns{};
  std::map<std::string, std::size_t, std::less<>> callees{};

  [[nodiscard]] double weight() const { return ns[0] + ns[1]; }
};

// An edit moves the lines below it, and "step (train.py:12)" must still meet its earlier self.
std::string without_line(std::string label) {
  const std::size_t colon = label.find_last_not_of("0123456789", label.size() - 2);
  if (label.ends_with(')') && colon < label.size() - 2 && label[colon] == ':')
    label.replace(colon, std::string::npos, ")");
  return label;
}

std::deque<Frame> tree_of(const std::vector<FlameSide>& sides) {
  std::deque<Frame> frames(1);
  for (std::size_t side = 0; side < sides.size(); ++side) {
    for (const auto& [path, ns] : sides[side].paths) {
      Frame* frame = &frames.front();
      frame->ns[side] += static_cast<double>(ns) * sides[side].scale;
      for (const std::string& label : path) {
        const auto [place, added] =
            frame->callees.try_emplace(sides.size() > 1 ? without_line(label) : label, frames.size());
        frame = added ? &frames.emplace_back() : &frames[place->second];
        frame->ns[side] += static_cast<double>(ns) * sides[side].scale;
      }
    }
  }
  return frames;
}

// Only frames that weigh more than this are shown.
double cut_off(const std::deque<Frame>& frames) {
  if (frames.size() <= kMostFrames) return 0;
  std::vector<double> weights(frames.size());
  std::ranges::transform(frames, weights.begin(), &Frame::weight);
  std::ranges::nth_element(weights, weights.begin() + kMostFrames, std::greater{});
  return weights[kMostFrames];
}

}  // namespace

std::string flame_json(std::string_view of, const std::vector<FlameSide>& sides) {
  struct Waiting {
    std::size_t depth;
    std::string_view label;
    const Frame* frame;
  };
  const std::deque<Frame> frames = tree_of(sides);
  const double least = cut_off(frames);
  std::vector<std::string> rows;
  for (std::vector<Waiting> waiting = {{0, "all", &frames.front()}}; !waiting.empty();) {
    const auto [depth, label, frame] = waiting.back();
    waiting.pop_back();
    rows.push_back(fmt::format("[{},{},{:.0f}]", depth, json_string(label.substr(0, kLongestLabel)),
                               fmt::join(std::span(frame->ns).first(sides.size()), ",")));
    for (const auto& [callee, index] : frame->callees) {
      if (frames[index].weight() > least) waiting.push_back({depth + 1, callee, &frames[index]});
    }
  }
  return JsonObject().add("of", of).raw("frames", json_list(rows, std::identity{}, ",")).text();
}

}  // namespace kerntap::analysis
