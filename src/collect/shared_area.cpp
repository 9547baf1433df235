#include "collect/shared_area.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>

#include "collect/procfs.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace kerntap::collect {

namespace {

void require_address_space(int pid) {
  rlimit limit{};
  if (prlimit(pid, RLIMIT_AS, nullptr, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
  const auto state = process_state(pid);
  if (state && state->address_space + sizeof(wire::Area) > limit.rlim_cur) {
    throw Error(fmt::format(
        "`ulimit -v` leaves no room for the {} of address space that kerntap's shared memory needs",
        readable_size(sizeof(wire::Area))));
  }
}

}  // namespace

SharedArea::SharedArea(int pid, std::uint32_t serial)
    : pid_(pid),
      name_("kerntap-area-" + std::to_string(serial)),
      memory_(memfd_create(name_.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  require_address_space(pid);
  // Sealed, so that the process cannot shrink it under our mapping.
  if (!memory_ || ftruncate(memory_.get(), sizeof(wire::Area)) != 0 ||
      fcntl(memory_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw system_failure(errno == EFBIG ? "cannot make shared memory under this `ulimit -f`"
                                        : "cannot make shared memory");
  }
  void* pages = mmap(nullptr, sizeof(wire::Area), PROT_READ | PROT_WRITE, MAP_SHARED, memory_.get(), 0);
  if (pages == MAP_FAILED) {
    const int cause = errno;
    require_address_space(getpid());
    throw system_failure("cannot map shared memory", cause);
  }
  area_.reset(static_cast<wire::Area*>(pages), [](wire::Area* area) { munmap(area, sizeof *area); });
  area_->rank = -1;
  area_->world_size = -1;
  area_->heartbeat_ns = wire::clock_ns();
}

// The process gets an open file of its own, locked. Its mapping keeps that alive after it closes the
// descriptor, so the lock goes exactly when its memory does: at exit or exec, and not at fork or closefrom.
Descriptor SharedArea::hand_out() {
  Descriptor own(open(("/proc/self/fd/" + std::to_string(memory_.get())).c_str(), O_RDWR | O_CLOEXEC));
  // Where locks do not exclude each other, a process that has yet to map its area would seem to have left it.
  lock_tells_ =
      own && flock(own.get(), LOCK_EX | LOCK_NB) == 0 && flock(memory_.get(), LOCK_EX | LOCK_NB) != 0;
  return lock_tells_ ? std::move(own) : Descriptor(fcntl(memory_.get(), F_DUPFD_CLOEXEC, 0));
}

SharedArea::User SharedArea::user() {
  if (pid_ > 0 && kill(pid_, 0) != 0 && errno == ESRCH) return User::Ended;
  if (!lock_tells_ || flock(memory_.get(), LOCK_EX | LOCK_NB) != 0) return User::Running;
  const auto state = process_state(pid_);
  if (!state || state->is_exiting) return User::Ended;
  if (!has_mapped(pid_, name_ + " ")) return User::Replaced;
  lock_tells_ = false;  // a sandbox whose mappings do not hold locks
  return User::Running;
}

}  // namespace kerntap::collect
