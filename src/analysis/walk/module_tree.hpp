// The nn.Module instances of a trace, as a tree.
//
// kerntap records each instance's path from its root, which settles its place. A root, and any instance in
// torch.profiler's traces, has only a name such as "Linear_7", and goes under the module that calls it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "trace/details.hpp"

namespace kerntap::analysis {

using InstanceId = std::uint32_t;  // as events name it; 0: none
using ModuleId = std::uint32_t;    // a place in the tree, which is higher than its parent's; 0: none

struct Module {
  ModuleId parent = 0;
  std::uint32_t depth = 0;
  std::string name{};  // "Net.blocks.2"
  std::string class_name{};
  bool has_path = false;  // kerntap recorded it
};

class ModuleTree {
 public:
  // While events come in:
  InstanceId instance(const trace::ModuleInstance& recorded);
  InstanceId call(std::string_view span_name, const trace::ModuleInstance* recorded);
  void settle();

  // After `settle`. With no caller, an instance stays where it last was.
  ModuleId place(InstanceId id, std::optional<ModuleId> caller = {});

  const Module& operator[](ModuleId id) const { return modules_[id]; }
  [[nodiscard]] ModuleId size() const { return static_cast<ModuleId>(modules_.size()); }
  [[nodiscard]] bool empty() const { return instances_.size() == 1; }
  [[nodiscard]] bool is_within(ModuleId inner, ModuleId outer) const;

 private:
  struct Instance {
    std::string root{};
    std::string path{};
    std::string class_name{};
    bool has_path = false;
    std::uint64_t calls = 0;
    InstanceId parent = 0;
    std::string label{};  // what it adds to its parent's name
    ModuleId latest = 0;
  };

  InstanceId find_or_add(std::string_view root, std::string_view path, bool has_path);
  [[nodiscard]] InstanceId nearest_ancestor(const Instance& instance) const;
  ModuleId child(ModuleId parent, const Instance& instance);

  std::vector<Instance> instances_ = {Instance{}};
  std::unordered_map<std::string, InstanceId> instance_ids_;
  std::string key_;
  std::vector<Module> modules_ = {Module{}};
  std::map<std::pair<ModuleId, std::string_view>, ModuleId> children_;
};

// Which module made each of autograd's nodes. Every thread numbers its nodes from zero, and a backward
// operator names its forward thread only by an id that the trace does not explain.
class ForwardModules {
 public:
  void add(std::uint32_t thread, std::int32_t sequence, ModuleId module, std::int64_t time);
  // None if the trace does not hold the forward operator.
  std::optional<ModuleId> find(std::uint32_t forward_id, std::int32_t sequence);

 private:
  struct Run {
    std::int32_t first_sequence;
    ModuleId module;
  };
  struct Thread {
    std::vector<Run> runs;
    std::int32_t last_sequence = -1;
    std::int64_t last_time = 0;
    std::uint32_t forward_id = 0;  // once it is known
  };

  std::map<std::uint32_t, Thread> threads_;
};

}  // namespace kerntap::analysis
