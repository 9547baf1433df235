#pragma once

#include <string>

#include "options/options.hpp"
#include "output_folder.hpp"

namespace kerntap::launcher {

// Makes this process the run's collector, and returns when the run is over. `launcher` may be empty.
void become_collector(options::Options options, const std::string& session, OutputFolder& output,
                      const std::string& program, Descriptor listener, Descriptor launcher);

}  // namespace kerntap::launcher
