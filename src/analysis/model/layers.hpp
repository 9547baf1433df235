// Time and work by nn.Module. docs/modules.md defines each figure.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {

// All but `count` include the module's children.
struct LayerStats {
  std::uint64_t count = 0;
  std::int64_t forward_ns = 0;  // on the host
  std::int64_t backward_ns = 0;
  std::int64_t gpu_forward_ns = 0;
  std::int64_t gpu_backward_ns = 0;
  std::int64_t gpu_graph_ns = 0;      // a graph's nodes do not say which pass they are of
  std::int64_t communication_ns = 0;  // a part of the GPU's time
  std::int64_t path_ns = 0;           // on the critical path
  std::uint64_t costed_calls = 0;
  double flops = 0;
  double bytes = 0;
  bool compiled = false;  // it calls a compiled region itself

  [[nodiscard]] std::int64_t host_ns() const { return forward_ns + backward_ns; }
  [[nodiscard]] std::int64_t gpu_ns() const { return gpu_forward_ns + gpu_backward_ns + gpu_graph_ns; }
  void add_child(const LayerStats& child);
  void merge(const LayerStats& other);
};

struct Layer {
  std::string parent;
  std::string class_name;
  LayerStats stats{};
  bool is_odd = false;
};

// One layer, or several that repeat.
struct LayerRow {
  std::string label;  // "blocks.*"
  std::string class_name;
  std::size_t depth = 0;
  std::size_t instances = 0;
  LayerStats stats{};
  bool is_odd = false;
};

struct Layers {
  std::map<std::string, Layer> by_name;  // so a parent comes before its children

  void merge(const Layers& other);
  // To a module and to all that hold it.
  void add_path_time(const ModuleTree& tree, ModuleId module, std::int64_t ns);
  [[nodiscard]] bool have_gpu_work() const;
  // Depth first, and the longest first among siblings.
  [[nodiscard]] std::vector<LayerRow> tree() const;
};

// One of several numbered siblings, which takes much longer than the others.
struct OddLayer {
  ModuleId module = 0;
  std::size_t peers = 0;
  std::int64_t ns = 0;
  std::int64_t usual_ns = 0;
  SiteId site = 0;  // where most of its forward pass is
};

class LayersVisitor final : public Visitor {
 public:
  explicit LayersVisitor(const Timeline& timeline) : timeline_(timeline) {}

  void leave(const HostVisit& visit) override;
  void gpu(const GpuWork& work) override;
  Layers finish();
  // After `finish`.
  [[nodiscard]] const std::vector<OddLayer>& odd_layers() const { return odd_; }

 private:
  struct Measured {
    LayerStats stats;
    std::int64_t shortest_call_ns = std::numeric_limits<std::int64_t>::max();
    bool has_children = false;
  };

  Measured& at(ModuleId module);
  void find_odd_among(const std::vector<ModuleId>& siblings);
  [[nodiscard]] SiteId main_site(ModuleId module) const;

  const Timeline& timeline_;
  std::vector<Measured> modules_;
  std::unordered_map<std::uint64_t, std::int64_t> by_site_;  // and by module
  std::vector<OddLayer> odd_;
};

}  // namespace kerntap::analysis
