// Trace files have no place for a sample that lasts. So it is written as a span, on a row beside its thread.
#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "trace/rows.hpp"

namespace kerntap::formats {

inline constexpr std::string_view kSampleCategory = "sample";

std::string_view state_name(trace::ThreadState state);

class SampleSpans {
 public:
  // Valid until the next call.
  trace::Event span_of(const trace::Sample& sample);
  // Learns the threads' names.
  void note_track(const trace::Track& track);

  // Calls `visit(track)` for each row that has been used.
  template <class Visit>
  void each_track(Visit visit) const {
    for (const trace::Row& thread : sampled_) {
      const std::string name = title_of(thread);
      visit(track_of(thread, name));
    }
  }

 private:
  [[nodiscard]] std::string title_of(trace::Row thread) const;
  static trace::Track track_of(trace::Row thread, std::string_view name);

  std::set<trace::Row> sampled_;
  std::map<trace::Row, std::string> titles_;
  std::string name_;
  std::vector<trace::Argument> arguments_;
};

// The reverse, given the span's arguments as the file has them. Nothing if it is no sample of kerntap's.
std::optional<trace::Sample> sample_of(const trace::Event& span, std::span<const trace::Argument> arguments);

}  // namespace kerntap::formats
