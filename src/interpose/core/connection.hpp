// The shim's side of the greeting. No descriptor stays open afterwards.
#pragma once

#include "wire/greeting.hpp"

namespace kerntap::interpose::connection {

// Maps this process's area, first starting a collector if the run has none. Null, after one message on
// standard error, if that fails.
wire::Area* join(std::uint32_t forked_from, wire::Welcome& welcome);

// Lets the launcher tell "nothing happened" from "the shim was never loaded". Only its own child says so.
void report_unused();

// This process is about to send SIGTERM to `pid`. It need not have joined.
void report_terminating(int pid);

// Waits until the collector has written this process's traces, for as long as it shows signs of life.
void await_traces(const wire::Area& area);

}  // namespace kerntap::interpose::connection
