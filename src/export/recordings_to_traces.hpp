// Turns sealed recordings into trace files, and removes them once those are whole.
#pragma once

#include <filesystem>
#include <functional>

#include "collect/export_queue.hpp"
#include "replay/symbols/symbolizer.hpp"
#include "trace/event.hpp"

namespace kerntap::exporting {

struct ExportTools {
  replay::Symbolizer* symbolizer = nullptr;
  trace::Sink* also_to = nullptr;
  std::function<void(double share_done)> on_progress{};
};

// A failure is a warning in the result, and leaves the recordings where they are.
collect::ExportResult export_recordings(const collect::ExportJob& job, const ExportTools& tools);

// Exports the recordings that a kill left in an output folder. Those of a run that is still going are left.
void finish_recordings(const std::filesystem::path& folder);

}  // namespace kerntap::exporting
