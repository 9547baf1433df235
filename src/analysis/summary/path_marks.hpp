// Adds the critical path to a trace on its way to a file, as a row of its own.
#pragma once

#include <optional>
#include <string>

#include "analysis/summary/summary.hpp"

namespace kerntap::analysis {

class PathMarks final : public trace::Filter {
 public:
  // It replaces marks that the trace has already.
  PathMarks(trace::Sink& next, std::string path) : Filter(next), path_(std::move(path)) {}

  void event(const trace::Event& event) override;
  void sample(const trace::Sample& sample) override;
  void frame(const trace::Frame& frame) override;
  void track(const trace::Track& track) override;
  void end(const trace::TraceInfo& info) override;

  // After `end`.
  Summary take_summary() { return std::move(summary_); }

 private:
  void mark(std::int64_t pid, std::int64_t tid, const Course& course);

  std::string path_;
  Timeline timeline_{{}, false};
  Summary summary_;
};

}  // namespace kerntap::analysis
