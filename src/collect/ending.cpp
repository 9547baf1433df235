#include "collect/ending.hpp"

#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "collect/procfs.hpp"

namespace kerntap::collect {
namespace {

// Giving back a GPU's memory can take a dying process this long.
constexpr std::int64_t kPatienceNs = 2 * wire::kSecond;

// From <linux/pidfd.h>, which the systems that kerntap is built on are too old to have.
struct PidfdInfo {
  std::uint64_t mask;
  std::uint64_t control_group;
  std::array<std::uint32_t, 11> ids;
  std::int32_t wait_status;
};
constexpr unsigned long kGetInfo = _IOWR(0xFF, 11, PidfdInfo);
constexpr std::uint64_t kExitInfo = 1 << 3;
constexpr long kPidfdOpen = 434;  // on every architecture

Ending ending_of(int wait_status) {
  if (WIFSIGNALED(wait_status)) return {.signal = WTERMSIG(wait_status)};
  return {.reason = wire::EndReason::Exit, .exit_status = WEXITSTATUS(wait_status)};
}

}  // namespace

ExitWatch::ExitWatch(int pid) : pid_(pid), handle_(static_cast<int>(syscall(kPidfdOpen, pid, 0))) {}

std::optional<Ending> ExitWatch::ending(std::int64_t now_ns) {
  // What its parent said just before the end may not have been heard yet.
  if (first_asked_ns_ == 0) {
    first_asked_ns_ = now_ns;
    return std::nullopt;
  }
  const auto state = process_state(pid_);
  PidfdInfo info{.mask = kExitInfo, .control_group = 0, .ids = {}, .wait_status = 0};
  const bool kernel_tells = ioctl(handle_.get(), kGetInfo, &info) == 0;
  if (kernel_tells && (info.mask & kExitInfo) != 0) return ending_of(info.wait_status);
  // Sandboxes show a status of 0 for every zombie.
  if (state && state->is_zombie)
    return state->wait_status != 0 || kernel_tells ? ending_of(state->wait_status) : Ending{};
  if ((state || kernel_tells) && now_ns - first_asked_ns_ < kPatienceNs) return std::nullopt;
  return Ending{};
}

}  // namespace kerntap::collect
