// CUPTI's life in this process: attaching, switching collection on and off, flushing, and leaving.
#pragma once

#include <cstdint>

namespace kerntap::interpose::cupti {

// From InitializeInjection, the first moment at which a real driver is known to be there.
void attach();

// Another tool is about to use CUPTI, which serves one at a time. Hands it over for good.
void yield_to_other_tool();
// CUPTI has shut itself down.
void on_fatal_error(const char* message);

// Whether GPU records may still arrive.
bool is_collecting();

enum class Flush : std::uint8_t { Finished, Forced /* unfinished records too */ };
// Does not wait for the GPU. False if it could not be done now.
bool flush(Flush what);

// Buffers are numbered as they are handed out.
std::uint64_t newest_buffer();
bool buffers_are_back(std::uint64_t up_to);

// Switches collection off if no segment is open or draining.
void rest_if_unneeded();

// At the end of the process: waits up to `timeout_ns` for running work, takes what there is, and makes no
// more CUPTI calls.
void finish(std::int64_t timeout_ns);

// The wire::Loss flags that every new segment starts with.
std::uint32_t standing_losses();

void after_fork();

}  // namespace kerntap::interpose::cupti
