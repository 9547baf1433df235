#include "formats/nsight/call_chains.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace kerntap::formats::nsight {
namespace {

constexpr std::size_t kMostNodes = 1'000'000;  // as in a recording
constexpr std::size_t kLongestChain = 1024;
constexpr std::int64_t kNoSymbol = -1;

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

}  // namespace

// An unresolved frame is named by its address, which differs in each run. A run of them becomes one frame
// that is named after the module.
trace::FrameId FrameTree::add(std::span<const Link> chain) {
  trace::FrameId parent = 0;
  for (std::size_t depth = chain.size(); depth-- > 0;) {
    const Link& link = chain[depth];
    if (link.is_unresolved && depth > 0 && chain[depth - 1].is_unresolved &&
        chain[depth - 1].module == link.module)
      continue;
    const std::tuple key(parent, link.is_unresolved ? kNoSymbol : link.symbol, link.module);
    auto node = nodes_.find(key);
    if (node == nodes_.end()) {
      if (nodes_.size() == kMostNodes) return 0;
      node = nodes_.emplace(key, nodes_.size() + 1).first;
      const std::string module(database_.string(link.module));
      const std::string name = !link.is_unresolved       ? std::string(database_.string(link.symbol))
                               : module.starts_with('[') ? module
                                                         : fmt::format("[{}]", file_name(module));
      sink_.frame({.id = node->second, .parent = parent, .name = name, .module = module});
    }
    parent = node->second;
  }
  return parent;
}

std::span<const FrameTree::Link> FrameTree::from_the_caller(std::span<const Link> chain) {
  const auto is_cudas = [&](const Link& link) {
    return starts_with_any(file_name(database_.string(link.module)),
                           {"libcupti.so", "libcuda.so", "libcudart", "libToolsInjection"}) ||
           starts_with_any(database_.string(link.symbol),
                           {"libcudart_static", "__cudart", "cudaLaunchKernel", "cudaError cuda"});
  };
  return {std::ranges::find_if_not(chain, is_cudas), chain.end()};
}

CallChains::CallChains(Database& database, std::string_view table)
    : rows_(database.select(table, {"id", "symbol", "module", "unresolved?"}, "ORDER BY id, stackDepth")),
      has_row_(rows_.next()) {}

std::span<const FrameTree::Link> CallChains::at(std::int64_t id) {
  if (std::exchange(id_, id) == id) return chain_;
  chain_.clear();
  for (; has_row_; has_row_ = rows_.next()) {
    const std::int64_t rows_id = rows_.integer(0);
    if (rows_id > id) break;
    if (rows_id == id && chain_.size() < kLongestChain)
      chain_.push_back({rows_.integer(1), rows_.integer(2), rows_.maybe(3).value_or(0) != 0});
  }
  return chain_;
}

}  // namespace kerntap::formats::nsight
