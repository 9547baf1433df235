#include "collect/sampling/cpu_clock.hpp"

#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "wire/cpu.hpp"

namespace kerntap::collect {
namespace {

constexpr std::uint32_t kStackBytes = 15 << 10;
constexpr std::size_t kRingBytes = 64 << 10;
constexpr std::uint64_t kRegistersOfX86 = 7U << 6U;  // BP, SP and IP

std::size_t mapping_size() { return static_cast<std::size_t>(getpagesize()) + kRingBytes; }

// What follows a sample's header, for the fields that `open` asks for.
struct SampleHead {
  perf_event_header header;
  std::uint64_t abi;
  std::uint64_t frame_pointer, stack_pointer, program_counter;
  std::uint64_t stack_room;  // that many bytes follow, and then how many of them were filled
};

}  // namespace

std::unique_ptr<CpuClock> CpuClock::open(std::uint32_t tid) {
  if (processor::kUnwindNames.prefix == nullptr) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  perf_event_attr wish{};
  wish.size = sizeof wish;
  wish.type = PERF_TYPE_SOFTWARE;
  wish.config = PERF_COUNT_SW_CPU_CLOCK;
  wish.sample_period = wire::kMillisecond;
  wish.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  wish.sample_regs_user = kRegistersOfX86;
  wish.sample_stack_user = kStackBytes;
  wish.disabled = 1;
  const auto attempt = [&] {
    return Descriptor(
        static_cast<int>(syscall(SYS_perf_event_open, &wish, tid, -1, -1, PERF_FLAG_FD_CLOEXEC)));
  };
  Descriptor event = attempt();
  if (!event) {
    wish.exclude_kernel = 1;  // most users may not see a thread while it is in a system call
    event = attempt();
  }
  if (!event) return nullptr;
  void* ring = mmap(nullptr, mapping_size(), PROT_READ | PROT_WRITE, MAP_SHARED, event.get(), 0);
  if (ring == MAP_FAILED) {
    event.reset();
    errno = ENOMEM;
    return nullptr;
  }
  return std::make_unique<CpuClock>(std::move(event), static_cast<perf_event_mmap_page*>(ring));
}

CpuClock::~CpuClock() { munmap(ring_, mapping_size()); }

void CpuClock::set_period(std::int64_t period_ns) {
  const std::int64_t before = std::exchange(period_ns_, period_ns);
  if (period_ns == before) return;
  if (period_ns != 0) ioctl(event_.get(), PERF_EVENT_IOC_PERIOD, &period_ns);
  if (period_ns != 0 && before != 0) return;
  ioctl(event_.get(), period_ns != 0 ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
  if (period_ns == 0) std::atomic_ref(ring_->data_tail).store(std::atomic_ref(ring_->data_head).load());
}

void CpuClock::copy_out(std::uint64_t position, std::span<char> into) const {
  const char* data = reinterpret_cast<const char*>(ring_) + getpagesize();
  const std::size_t offset = position % kRingBytes;
  const std::size_t before_end = std::min(into.size(), kRingBytes - offset);
  std::copy_n(data + offset, before_end, into.data());
  std::copy_n(data, into.size() - before_end, into.data() + before_end);
}

std::optional<CpuClock::Copy> CpuClock::take() {
  const std::uint64_t head = std::atomic_ref(ring_->data_head).load(std::memory_order_acquire);
  std::uint64_t newest = 0;
  std::size_t newest_size = 0;
  for (std::uint64_t position = ring_->data_tail; position < head;) {
    std::array<char, sizeof(perf_event_header)> bytes{};
    copy_out(position, bytes);
    const auto header = wire::load<perf_event_header>(bytes);
    if (header.size == 0) break;
    if (header.type == PERF_RECORD_SAMPLE) std::tie(newest, newest_size) = std::pair(position, header.size);
    position += header.size;
  }
  record_.resize(newest_size);
  copy_out(newest, record_);
  std::atomic_ref(ring_->data_tail).store(head, std::memory_order_release);

  const auto sample = wire::load<SampleHead>(record_);
  if (sample.abi != PERF_SAMPLE_REGS_ABI_64 || sizeof sample + sample.stack_room > record_.size())
    return std::nullopt;
  const auto filled = field_of<std::uint64_t>(record_, sizeof sample + sample.stack_room);
  return Copy{{sample.program_counter, sample.stack_pointer, sample.frame_pointer},
              wire::Bytes(record_).subspan(sizeof sample, std::min(filled, sample.stack_room))};
}

}  // namespace kerntap::collect
