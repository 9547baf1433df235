// A trace of recordings whose collector may still be alive. The recordings stay, with a note beside them that
// names the trace, so that whoever exports them again replaces it and no event is shown twice.
#pragma once

#include "collect/export_queue.hpp"

namespace kerntap::exporting {

class InterimTrace {
 public:
  // That of the job's recordings as they are now.
  explicit InterimTrace(const collect::ExportJob& job);

  // Whether there is one, and the recordings have not changed since.
  [[nodiscard]] bool is_current() const;
  // Throws Error, having removed the trace.
  void note(const std::filesystem::path& trace) const;
  // Removes the trace, if there is one, and the note.
  void withdraw() const;

 private:
  [[nodiscard]] std::filesystem::path noted_trace(std::string* noted_state = nullptr) const;

  std::filesystem::path output_;
  std::filesystem::path note_;
  std::string state_;
};

}  // namespace kerntap::exporting
