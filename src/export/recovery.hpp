// Finishes the recordings that a kill or a full disk left.
#pragma once

#include <filesystem>

namespace kerntap::exporting {

// For each output folder at or under `folder`. Recordings of a run that is still going are left out. Those
// whose collector cannot be shown to have ended get a trace, and stay.
void finish_recordings(const std::filesystem::path& folder);

}  // namespace kerntap::exporting
