#include "supervisor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>

#include "collect/procfs.hpp"
#include "inherited_descriptors.hpp"
#include "support/error.hpp"

namespace kerntap::launcher {
namespace {

sigset_t all_signals() {
  sigset_t set;
  sigfillset(&set);
  return set;
}

sigset_t only(int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  return set;
}

// Takes `signal` with its default action, although it is blocked.
void suffer(int signal) {
  const sigset_t set = only(signal);
  const auto action = std::signal(signal, SIG_DFL);
  raise(signal);
  sigprocmask(SIG_UNBLOCK, &set, nullptr);
  sigprocmask(SIG_BLOCK, &set, nullptr);
  if (action != SIG_ERR) std::signal(signal, action);
}

bool is_stopped(int pid) {
  const auto state = collect::process_state(pid);
  return state && state->is_stopped;
}

// Watches until the launcher speaks again, which it does when it is continued.
void wake_launcher_with(int program, int socket) {
  constexpr int kPeriodMs = 50;
  for (pollfd launcher{socket, POLLIN, 0}; poll(&launcher, 1, kPeriodMs) == 0;) {
    if (is_stopped(getppid()) && !is_stopped(program)) kill(getppid(), SIGCONT);
  }
}

// The witness answers, for each signal that it is asked about, who sent it one of those, or -1. A negative
// request is the pid of the program, which has stopped.
[[noreturn]] void be_witness(int socket) {
  // A scheduler signals the processes of a job one after another.
  constexpr timespec kPatience{0, 20'000'000};
  prctl(PR_SET_NAME, "signal-witness");  // so that `pkill kerntap` counts as aimed at the launcher alone
  close_descriptors([socket](int descriptor) { return descriptor != socket; });
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(stream);
  for (int signal = 0; recv(socket, &signal, sizeof signal, 0) == sizeof signal;) {
    if (signal < 0) {
      wake_launcher_with(-signal, socket);
      continue;
    }
    const sigset_t set = only(signal);
    siginfo_t received{};
    const int sender = sigtimedwait(&set, &received, &kPatience) == signal ? received.si_pid : -1;
    send(socket, &sender, sizeof sender, MSG_NOSIGNAL);
  }
  _exit(0);
}

Descriptor terminal() { return Descriptor(open("/dev/tty", O_RDONLY | O_CLOEXEC)); }

bool pass_terminal(int from_group, int to_group) {
  const Descriptor device = terminal();
  return from_group != to_group && device && tcgetpgrp(device.get()) == from_group &&
         tcsetpgrp(device.get(), to_group) == 0;
}

// Holding what the program inherited would keep the other end of a pipe from seeing the program close it.
void let_go_of_inherited_descriptors() {
  close_descriptors([](int descriptor) { return (fcntl(descriptor, F_GETFD) & FD_CLOEXEC) == 0; });
  const Descriptor nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
  dup2(nowhere.get(), STDIN_FILENO);
  dup2(nowhere.get(), STDOUT_FILENO);
}

}  // namespace

Supervisor::Supervisor() {
  const sigset_t all = all_signals();
  sigprocmask(SIG_SETMASK, &all, &original_mask_);
  // An inherited SIG_IGN would throw the program's status away.
  struct sigaction by_default{};
  sigaction(SIGCHLD, &by_default, &original_child_action_);
}

Supervisor::~Supervisor() {
  if (witness_pid_ > 0) {
    kill(witness_pid_, SIGKILL);
    waitpid(witness_pid_, nullptr, 0);
  }
  // What came as the program was ending was meant for it.
  const sigset_t all = all_signals();
  for (const timespec at_once{}; sigtimedwait(&all, nullptr, &at_once) > 0;) {
  }
  sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
}

// A signal sent to the process group reaches the program by itself, and must not be passed on as well. The
// kernel does not say how a signal was addressed, so an idle process in the same group shows it.
void Supervisor::start_witness() {
  std::array<int, 2> ends{-1, -1};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  witness_ = Descriptor(ends[0]);
  const Descriptor other_end(ends[1]);
  const timeval patience{1, 0};
  setsockopt(witness_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  witness_pid_ = fork();
  if (witness_pid_ == 0) be_witness(other_end.get());
}

bool Supervisor::reached_program_too(const siginfo_t& signal) const {
  int sender = -1;
  if (send(witness_.get(), &signal.si_signo, sizeof signal.si_signo, MSG_NOSIGNAL) > 0)
    recv(witness_.get(), &sender, sizeof sender, 0);
  // The program itself, signalling its parent or its group, must not hear its own echo.
  return signal.si_pid == pid_ || signal.si_pid == witness_pid_ ||
         (sender == signal.si_pid && getpgid(pid_) == getpgrp());
}

int Supervisor::start(const std::vector<std::string>& command,
                      const std::vector<options::Variable>& variables) {
  std::array<int, 2> ends{-1, -1};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw system_failure("cannot make a pipe");
  const Descriptor failures(ends[0]);
  Descriptor child_end(ends[1]);
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  pid_ = fork();
  if (pid_ < 0) throw system_failure("cannot start a process");
  if (pid_ == 0) {
    for (const auto& [name, value] : variables)
      value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
    sigaction(SIGCHLD, &original_child_action_, nullptr);
    sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
    execvp(words.front(), words.data());
    const int cause = errno;
    _exit(write(child_end.get(), &cause, sizeof cause) > 0 ? 0 : 1);
  }
  child_end.reset();
  start_witness();
  int cause = 0;
  if (read(failures.get(), &cause, sizeof cause) > 0) waitpid(pid_, nullptr, 0);
  return cause;
}

// As the first process of a container, the launcher inherits every orphan.
void Supervisor::reap_others() {
  for (siginfo_t child{}; waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && child.si_pid != 0 &&
                          child.si_pid != pid_;
       child = {}) {
    waitpid(child.si_pid, nullptr, 0);
    if (child.si_pid == witness_pid_) witness_pid_ = -1;
  }
}

int Supervisor::wait() {
  let_go_of_inherited_descriptors();
  const sigset_t all = all_signals();
  bool was_asked_to_stop = false;
  while (true) {
    siginfo_t signal{};
    if (sigwaitinfo(&all, &signal) < 0) continue;
    if (signal.si_signo != SIGCHLD) {
      was_asked_to_stop |=
          signal.si_signo == SIGTSTP || signal.si_signo == SIGTTIN || signal.si_signo == SIGTTOU;
      if (!reached_program_too(signal)) kill(pid_, signal.si_signo);
      continue;
    }
    reap_others();
    for (int status = 0; waitpid(pid_, &status, WNOHANG | WUNTRACED) == pid_;) {
      if (!WIFSTOPPED(status)) {
        pass_terminal(pid_, getpgrp());
        return status;
      }
      // Run alone by a shell, a program that makes itself a group leader would still have the terminal.
      const bool wants_terminal = WSTOPSIG(status) == SIGTTIN || WSTOPSIG(status) == SIGTTOU;
      if (wants_terminal && getpgid(pid_) == pid_ && pass_terminal(getpgrp(), pid_)) {
        kill(-pid_, SIGCONT);
        continue;
      }
      // A shell learns that its job has stopped from the launcher. Without one, nobody would continue it.
      if (std::exchange(was_asked_to_stop, false) || terminal()) stop_with_program(WSTOPSIG(status));
    }
  }
}

// Whoever stopped the program may continue it alone, so the witness wakes the launcher in that case.
void Supervisor::stop_with_program(int signal) const {
  const int request = -pid_;
  send(witness_.get(), &request, sizeof request, MSG_NOSIGNAL);
  suffer(signal);
}

int Supervisor::end_like(int status) {
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  const rlimit no_core{0, 0};  // it would replace the program's
  setrlimit(RLIMIT_CORE, &no_core);
  suffer(WTERMSIG(status));
  return 128 + WTERMSIG(status);  // as the first process of a container, which is immune
}

}  // namespace kerntap::launcher
