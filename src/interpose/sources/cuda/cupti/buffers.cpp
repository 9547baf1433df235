#include "interpose/sources/cuda/cupti/buffers.hpp"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>

#include "interpose/host/manners.hpp"
#include "interpose/sources/cuda/cupti/gpu_records.hpp"

namespace kerntap::interpose::cupti {
namespace {

// About 1,200 kernels. One unfinished record holds back its whole buffer, and each launching thread has its
// own, so small buffers lose less in a kill and cost less memory.
constexpr std::size_t kBufferSize = std::size_t{256} << 10;
// CUPTI clears a buffer on the thread that needs it, and many threads launch only a few kernels.
constexpr std::size_t kFirstBufferSize = std::size_t{32} << 10;

struct Slot {
  std::atomic<std::uint64_t> number;  // 0 while it is not with CUPTI
  std::atomic<std::uint8_t*> memory;
};

// Without locks, so that a forked child cannot inherit one. The first free slot is taken, so no more are
// mapped than were ever out at once.
constinit std::array<Slot, 16384> slots{};
constinit std::atomic<std::size_t> slots_used{0};
constinit std::atomic<std::uint64_t> newest{0};

std::span<Slot> used_slots() { return std::span(slots).first(slots_used.load()); }

std::uint8_t* take_buffer() {
  const std::uint64_t number = ++newest;
  for (std::size_t index = 0; index < slots.size(); ++index) {
    Slot& slot = slots[index];
    std::uint64_t unused = 0;
    if (slot.number != 0 || !slot.number.compare_exchange_strong(unused, number)) continue;
    std::size_t used = slots_used;
    while (used <= index && !slots_used.compare_exchange_weak(used, index + 1)) {
    }
    if (slot.memory == nullptr) slot.memory = static_cast<std::uint8_t*>(map_pages(kBufferSize));
    if (slot.memory == nullptr) slot.number = 0;
    return slot.memory;
  }
  return nullptr;
}

}  // namespace

// Null only when memory has run out; CUPTI then drops records and counts them.
void on_buffer_request(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
  static thread_local bool has_had_buffer __attribute__((tls_model("initial-exec"))) = false;
  const SystemCallGuard system_calls;
  *buffer = take_buffer();
  const std::size_t wanted = std::exchange(has_had_buffer, true) ? kBufferSize : kFirstBufferSize;
  *size = *buffer != nullptr ? wanted : 0;
  *max_records = 0;
}

void on_buffer_complete(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                        std::size_t /*size*/, std::size_t valid_size) {
  const SystemCallGuard system_calls;
  const auto used = used_slots();
  const auto slot =
      std::ranges::find_if(used, [buffer](const Slot& candidate) { return candidate.memory == buffer; });
  if (buffer == nullptr || slot == used.end()) return;  // another tool's
  write_gpu_records(buffer, valid_size);
  slot->number = 0;
}

std::uint64_t newest_buffer() { return newest; }

bool buffers_are_back(std::uint64_t up_to) {
  return std::ranges::none_of(used_slots(), [up_to](const Slot& slot) {
    const std::uint64_t number = slot.number;
    return number != 0 && number <= up_to;
  });
}

}  // namespace kerntap::interpose::cupti
