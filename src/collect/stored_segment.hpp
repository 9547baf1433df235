// One segment of one process on its way to disk.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "collect/recording_writer.hpp"
#include "collect/whole_run.hpp"

namespace kerntap::collect {

// For each host writer that appeared: how many of its spans were left open.
using OpenSpans = std::map<std::uint32_t, std::uint32_t>;

class Segment {
 public:
  // `facts` gives the process's part of what the recording says.
  Segment(Run& run, const std::string& process, const wire::SegmentInfo& info, wire::Epoch epoch,
          std::function<wire::Facts()> facts);

  // Returns whether the bytes showed the program making progress.
  bool add(const wire::BlockHeader& block, wire::Bytes bytes);

  // `status` has the process's part filled in.
  void checkpoint(const wire::Status& status);
  // Returns the recording, if there is one. `even_if_empty` makes one for a segment with no events.
  std::optional<std::filesystem::path> seal(const wire::Status& status, std::uint32_t cycle,
                                            bool even_if_empty);
  void discard();

  [[nodiscard]] std::uint32_t cycle() const { return name_.cycle; }
  [[nodiscard]] bool has_gpu_work() const { return has_gpu_work_; }
  [[nodiscard]] const OpenSpans& open_spans() const { return open_spans_; }

 private:
  void open_file();
  void store(const wire::BlockHeader& block, wire::Bytes bytes, std::uint64_t events);
  void write_facts(std::uint32_t cycle);
  [[nodiscard]] wire::Status with_own_part(wire::Status status) const;
  void report_trouble();

  Run& run_;
  wire::RecordingName name_;
  wire::Ticks begin_ticks_;
  std::function<wire::Facts()> facts_;
  std::optional<RecordingWriter> file_;
  // Definitions and labels that came before the first event. A segment with no event leaves no file.
  std::vector<std::pair<wire::BlockHeader, std::string>> held_;
  OpenSpans open_spans_;
  std::uint64_t dropped_ = 0;
  wire::Ticks stopped_ticks_ = 0;
  bool has_gpu_work_ = false;
  bool is_damaged_ = false;
};

}  // namespace kerntap::collect
