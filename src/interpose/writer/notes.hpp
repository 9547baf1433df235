// Warnings for the user and the trace. The same text is shown once per run.
#pragma once

#include <string_view>

#include "wire/area.hpp"

namespace kerntap::interpose::notes {

// Until this has an area, notes go nowhere. A forked child gives it null.
void write_to(wire::Area* area);

[[gnu::cold]] void add(std::string_view text);

}  // namespace kerntap::interpose::notes
