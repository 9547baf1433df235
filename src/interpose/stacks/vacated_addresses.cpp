#include "interpose/stacks/vacated_addresses.hpp"

#include <algorithm>
#include <atomic>

#include "interpose/host/manners.hpp"
#include "interpose/writer/notes.hpp"

namespace kerntap::interpose::stacks::vacated_addresses {
namespace {

struct Watched {
  std::atomic<std::uintptr_t> begin;
  std::atomic<std::uintptr_t> end;
};
constinit std::array<Watched, 1024> watched{};

// Each reservation uses up one of the process's mappings.
constexpr int kMaxReservations = 8192;
constinit std::atomic<int> reservations{0};

}  // namespace

void watch(std::uintptr_t begin, std::uintptr_t end) {
  if (std::ranges::any_of(watched, [&](const Watched& module) { return module.begin == begin; })) return;
  for (Watched& module : watched) {
    std::uintptr_t unused = 0;
    if (module.begin.compare_exchange_strong(unused, begin)) return module.end.store(end);
  }
  reservations = kMaxReservations;
}

void reserve_unloaded() {
  const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  for (Watched& module : watched) {
    const std::uintptr_t end = module.end;
    if (end == 0 || reservations >= kMaxReservations) continue;
    const std::uintptr_t begin = module.begin & ~(page_size - 1);
    void* wanted = reinterpret_cast<void*>(begin);  // NOLINT(performance-no-int-to-ptr)
    void* got = mmap(wanted, end - begin, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    if (got == wanted) {
      ++reservations;
      module.end = 0;
      module.begin = 0;
    } else if (got != MAP_FAILED) {
      munmap(got, end - begin);  // an old kernel took the address as a hint
    }
  }
}

bool are_all_reserved() {
  if (reservations.load(std::memory_order_relaxed) < kMaxReservations) return true;
  notes::add("stacks have passed through too many libraries; later calls have no native stacks");
  return false;
}

}  // namespace kerntap::interpose::stacks::vacated_addresses
