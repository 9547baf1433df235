// Turns sealed recordings into trace files, and removes them once those are whole.
#pragma once

#include <filesystem>
#include <functional>

#include "collect/export_queue.hpp"
#include "replay/symbols/symbolizer.hpp"

namespace kerntap::exporting {

class RunDigest;

struct ExportTools {
  replay::Symbolizer* symbolizer = nullptr;
  RunDigest* digest = nullptr;
  std::function<void(double share_done)> on_progress{};
  bool is_interim = false;  // see InterimTrace
};

// A failure is a warning in the result, and leaves the recordings where they are.
collect::ExportResult export_recordings(const collect::ExportJob& job, const ExportTools& tools);

// Whether a recording is also meant for all-cycles/, before or after its export, and the name that it then
// waits under.
bool is_accumulated(const std::filesystem::path& recording);
std::filesystem::path kept_path(const std::filesystem::path& recording);

}  // namespace kerntap::exporting
