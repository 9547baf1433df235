#include "analysis/summary/flame.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace kerntap::analysis {

namespace {

using trace::Category;

// PyTorch numbers each module of a class, which would give every layer a sliver of its own.
std::string without_instance(const std::string& name) {
  return name.starts_with("nn.Module: ") ? name.substr(0, name.rfind('_')) : name;
}

}  // namespace

void Flame::merge(const Flame& other) {
  for (const auto& [path, ns] : other.gpu) gpu[path] += ns;
  for (const auto& [path, ns] : other.host) host[path] += ns;
}

std::string Flame::folded() const {
  std::string text;
  for (const auto& [path, ns] : shown()) {
    for (const std::string& frame : path) {
      std::string label = printable(frame);
      std::ranges::replace(label, ';', ':');
      text += label + (&frame == &path.back() ? ' ' : ';');
    }
    text += std::to_string(ns) + '\n';
  }
  return text;
}

void FlameVisitor::leave(const HostVisit& visit) {
  if (timeline_.has_gpu_work() || visit.scope == 0 || visit.exclusive_ns == 0) return;
  const bool is_work = visit.span.is_call() || visit.span.category == Category::Operator;
  weights_[{visit.scope, is_work ? visit.span.frame : 0, 0}] += visit.exclusive_ns;
}

void FlameVisitor::gpu(const GpuWork& work) {
  if (work.duration != 0) weights_[{work.launch.scope, work.launch.frame, work.name}] += work.duration;
}

// With a stack: ranges, the stack, operators. Without one: the spans as they were nested.
std::vector<std::string> FlameVisitor::path(ScopeId innermost, trace::FrameId frame) const {
  const std::vector<StackFrame> stack = timeline_.stack(frame);
  std::vector<std::string> reversed;
  std::vector<std::string> ranges;
  bool in_operator = false;
  for (ScopeId id = innermost; id != 0; id = timeline_.scopes()[id].parent) {
    const Scope& scope = timeline_.scopes()[id];
    in_operator |= scope.category == Category::Operator;
    const std::string& name = timeline_.text(scope.name);
    if (scope.category == Category::PythonFunction && (!stack.empty() || is_plumbing(name))) continue;
    (!stack.empty() && scope.category == Category::Range ? ranges : reversed)
        .push_back(without_instance(name));
  }
  for (const StackFrame& caller : stack) {
    const std::string name = short_name(timeline_.text(caller.name));
    if (is_plumbing(name)) continue;
    if (caller.source != 0) {
      reversed.push_back(name + " (" + std::string(without_folders(timeline_.text(caller.source))) + ')');
    } else if (!in_operator) {  // operators say in fewer words what libtorch's own frames would
      reversed.push_back(name);
    }
  }
  reversed.insert(reversed.end(), ranges.begin(), ranges.end());
  return {reversed.rbegin(), reversed.rend()};
}

Flame FlameVisitor::finish() const {
  Flame flame;
  for (const auto& [key, ns] : weights_) {
    const auto [scope, frame, name] = key;
    std::vector<std::string> frames = path(scope, frame);
    if (timeline_.has_gpu_work()) frames.push_back(short_name(timeline_.text(name)));
    if (!frames.empty()) (timeline_.has_gpu_work() ? flame.gpu : flame.host)[std::move(frames)] += ns;
  }
  return flame;
}

}  // namespace kerntap::analysis
