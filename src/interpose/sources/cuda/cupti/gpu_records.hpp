// Turns CUPTI's activity records into wire records, each in the segment of its launch.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kerntap::interpose::cupti {

void write_gpu_records(std::uint8_t* buffer, std::size_t valid_size);

// Notes one moment on CUPTI's clock and on the host's. Not for the buffer callbacks, which must not call
// CUPTI.
void take_clock_pair();

// During a forced flush, a record with no end is work that has not finished, not a bad time.
void expect_unfinished_records(bool expected);

// Whether a kernel has come without a correlation id.
bool ids_were_missing();

void count_lost_records(std::uint64_t count);

// In a forked child.
void abandon_gpu_records();

}  // namespace kerntap::interpose::cupti
