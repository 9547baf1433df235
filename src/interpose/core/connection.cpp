#include "interpose/core/connection.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/wait.h>

#include <cstdlib>

#include "interpose/host/launch_context.hpp"
#include "interpose/host/manners.hpp"

namespace kerntap::interpose::connection {
namespace {

constexpr int kGreetingTimeoutS = 5;
constexpr std::size_t kCloneStack = std::size_t{64} << 10;

struct Spawn {
  const char* executable;
  const LaunchContext* context;
  char* stacks;
  int listener;
};

// These two share the program's memory until the exec, so they make bare system calls only.
int exec_collector(void* pointer) {
  const auto& spawn = *static_cast<const Spawn*>(pointer);
  const std::array<const char*, 3> arguments{spawn.executable, "--collect", nullptr};
  if (spawn.listener != wire::kInheritedListener)
    syscall(SYS_dup3, spawn.listener, wire::kInheritedListener, 0);
  syscall(SYS_fcntl, wire::kInheritedListener, F_SETFD, 0);
  syscall(SYS_chdir, spawn.context->working_directory.data());
  syscall(SYS_execve, spawn.executable, arguments.data(), spawn.context->environment.data());
  return 1;
}

int orphan_collector(void* pointer) {
  char* stack = static_cast<const Spawn*>(pointer)->stacks + kCloneStack;
  return clone(exec_collector, stack, CLONE_VM | CLONE_VFORK | SIGCHLD, pointer) < 0 ? 1 : 0;
}

// The middle process has no exit signal, so the program gets no SIGCHLD and its `wait` finds no child.
// The socket is bound here, so of several processes that start at once exactly one starts a collector.
void start_collector(const wire::Address& address) {
  const LaunchContext& context = launch_context();
  auto executable = context.beside_shim("../../bin/kerntap");
  if (access(executable.data(), X_OK) != 0) executable = context.beside_shim("../launcher/kerntap");

  Spawn spawn{executable.data(), &context, static_cast<char*>(map_pages(2 * kCloneStack)), address.listen()};
  if (spawn.stacks != nullptr && spawn.listener >= 0) {
    const SignalsBlocked blocked;
    const int middle =
        clone(orphan_collector, spawn.stacks + 2 * kCloneStack, CLONE_VM | CLONE_VFORK, &spawn);
    if (middle > 0) waitpid(middle, nullptr, __WALL);
  }
  if (spawn.stacks != nullptr) munmap(spawn.stacks, 2 * kCloneStack);
  if (spawn.listener >= 0) close(spawn.listener);
}

wire::Area* map_area(int descriptor) {
  void* area = mmap(nullptr, sizeof(wire::Area), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  const int cause = errno;
  if (area != MAP_FAILED) madvise(area, sizeof(wire::Area), MADV_DONTDUMP);
  close(descriptor);
  errno = cause;
  return area == MAP_FAILED ? nullptr : static_cast<wire::Area*>(area);
}

void say_not_recording(const char* cause) {
  // A closed pipe on standard error must not kill the program.
  const SignalsBlocked blocked;
  if (dprintf(STDERR_FILENO, "kerntap: process %d is not being recorded: %s\n", getpid(), cause) < 0 &&
      errno == EPIPE) {
    sigset_t pipe_signal;
    sigemptyset(&pipe_signal);
    sigaddset(&pipe_signal, SIGPIPE);
    const timespec at_once{};
    sigtimedwait(&pipe_signal, nullptr, &at_once);
  }
}

}  // namespace

wire::Area* join(std::uint32_t forked_from, wire::Welcome& welcome) {
  const wire::Address address(launch_context().session.data());
  // A collector that is just leaving hangs up without an answer; the next attempt starts a new one.
  for (int attempt = 0; attempt < 3; ++attempt) {
    int socket = address.connect(kGreetingTimeoutS);
    if (socket < 0 && errno == ECONNREFUSED) {
      start_collector(address);
      socket = address.connect(kGreetingTimeoutS);
    }
    if (socket < 0 && errno == ECONNREFUSED) continue;
    if (socket < 0) {
      say_not_recording(errno == EACCES ? "the collector belongs to another user" : std::strerror(errno));
      return nullptr;
    }

    const wire::Hello hello{.request = wire::Request::Join, .forked_from = forked_from};
    int descriptor = -1;
    ssize_t size = TEMP_FAILURE_RETRY(send(socket, &hello, sizeof hello, MSG_NOSIGNAL));
    if (size > 0) size = wire::DescriptorMessage(&welcome, sizeof welcome).receive(socket, descriptor);
    const bool timed_out = size < 0 && errno == EAGAIN;
    close(socket);

    if (descriptor >= 0) {
      wire::Area* area = map_area(descriptor);
      if (area == nullptr) say_not_recording(std::strerror(errno));
      return area;
    }
    if (size > 0) return nullptr;  // refused; the collector has said why
    if (timed_out) {
      say_not_recording("the collector does not answer");
      return nullptr;
    }
  }
  say_not_recording("no collector could be started; bin/kerntap must stay in the same tree as the library");
  return nullptr;
}

void report_unused() {
  const char* session = launch_context().session.data();
  if (std::strtol(session, nullptr, 10) != getppid()) return;
  const SystemCallGuard system_calls;
  wire::notify_collector(session, {.request = wire::Request::Unused});
}

void report_terminating(int pid) {
  const SystemCallGuard system_calls;
  wire::notify_collector(launch_context().session.data(),
                         {.request = wire::Request::Terminating, .target = pid});
}

void await_traces(const wire::Area& area) {
  const int socket = wire::Address(launch_context().session.data()).connect(1);
  if (socket < 0) return;
  const wire::Hello hello{.request = wire::Request::Finish};
  const auto collector_lives = [&] {
    return wire::clock_ns() - area.heartbeat_ns.load() < kGreetingTimeoutS * wire::kSecond;
  };
  if (send(socket, &hello, sizeof hello, MSG_NOSIGNAL) > 0) {
    char answer = 0;
    while (recv(socket, &answer, 1, 0) < 0 && (errno == EAGAIN || errno == EINTR) && collector_lives()) {
    }
  }
  close(socket);
}

}  // namespace kerntap::interpose::connection
