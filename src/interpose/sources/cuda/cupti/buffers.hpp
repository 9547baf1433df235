// The buffers that CUPTI fills. Both callbacks may run on any thread, under CUPTI's own locks.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

namespace kerntap::interpose::cupti {

void on_buffer_request(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records);
void on_buffer_complete(CUcontext context, std::uint32_t stream, std::uint8_t* buffer, std::size_t size,
                        std::size_t valid_size);

// Buffers are numbered as they are handed out.
std::uint64_t newest_buffer();
bool buffers_are_back(std::uint64_t up_to);

}  // namespace kerntap::interpose::cupti
