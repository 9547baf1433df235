#include "collect/collector.hpp"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>

#include "collect/closing_message.hpp"
#include "collect/procfs.hpp"
#include "collect/requested_cycles.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"
#include "support/say.hpp"

namespace kerntap::collect {
namespace {

using wire::kMillisecond;
using wire::kSecond;

constexpr std::int64_t kLivenessPeriodNs = 20 * kMillisecond;
constexpr std::int64_t kBusyForNs = 50 * kMillisecond;
constexpr std::int64_t kGreetingPatienceNs = 5 * kSecond;
// How long the launcher waits for children that outlive the program before it leaves them to the background.
constexpr std::int64_t kStragglerPatienceNs = 2 * kSecond;
constexpr std::size_t kLongestMessage = std::size_t{64} << 10;

struct Client {
  Descriptor socket;
  int pid = 0;
  std::int64_t since_ns = 0;
};

class Collector {
 public:
  Collector(Run& run, Descriptor listener, Descriptor launcher)
      : run_(run),
        listener_(std::move(listener)),
        launcher_(std::move(launcher)),
        launcher_pid_(launcher_ ? getppid() : 0) {
    fcntl(listener_.get(), F_SETFL, O_NONBLOCK);
  }

  void serve(const std::function<void()>& tidy_up) {
    do {
      wait();
      const std::int64_t now_ns = wire::clock_ns();
      hear_launcher(now_ns);
      accept_clients(now_ns);
      std::erase_if(greeting_, [&](Client& client) {
        return hear(client) || now_ns - client.since_ns > kGreetingPatienceNs;
      });
      drain(now_ns);
      for (const ExportResult& result : run_.exports.take_results(someone_waits() && !run_.options.quiet)) {
        captures_.on_result(result);
        closing_.on_result(result);
      }
      captures_.tick(now_ns, launcher_ && program_ended_ns_ == 0);
      release_waiters(now_ns);
    } while (launcher_ || !is_idle());
    listener_.reset();
    closing_.print(program_end_.signal, false);
    tidy_up();
  }

 private:
  [[nodiscard]] bool someone_waits() const { return program_ended_ns_ != 0 || !exiting_.empty(); }
  [[nodiscard]] bool is_idle() const {
    return processes_.empty() && greeting_.empty() && run_.exports.descriptor() < 0 && !captures_.is_busy();
  }

  // Writers never wake the collector, which would cost them a system call, so it polls while they may write.
  void wait() {
    std::vector<pollfd> sources{{listener_.get(), POLLIN, 0}, {run_.exports.descriptor(), POLLIN, 0}};
    if (program_ended_ns_ == 0) sources.push_back({launcher_.get(), POLLIN, 0});
    for (const Client& client : greeting_) sources.push_back({client.socket.get(), POLLIN, 0});
    const bool is_busy = wire::clock_ns() - busy_ns_ < kBusyForNs;
    const bool is_recording = std::ranges::any_of(processes_, &Process::has_unsealed_segment);
    const int quiet_ms = processes_.empty() ? 100 : 5;
    poll(sources.data(), sources.size(), is_busy || someone_waits() ? 1 : is_recording ? 2 : quiet_ms);
  }

  void hear_launcher(std::int64_t now_ns) {
    if (!launcher_ || program_ended_ns_ != 0) return;
    const ssize_t size = recv(launcher_.get(), &program_end_, sizeof program_end_, MSG_DONTWAIT);
    if (size == sizeof program_end_) program_ended_ns_ = now_ns;
    if (size == 0) launcher_.reset();  // it was killed; the program may live on
  }

  void accept_clients(std::int64_t now_ns) {
    while (Descriptor socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
      const int pid = wire::Address::same_user(socket.get());
      if (pid >= 0) greeting_.push_back({std::move(socket), pid, now_ns});
    }
  }

  // False if the client has not spoken yet.
  bool hear(Client& client) {
    std::string message(kLongestMessage, '\0');
    const ssize_t size = recv(client.socket.get(), message.data(), message.size(), MSG_DONTWAIT);
    if (size < static_cast<ssize_t>(sizeof(wire::Hello))) return size >= 0 || errno != EAGAIN;
    message.resize(size);
    const auto hello = wire::load<wire::Hello>(message);
    if (hello.protocol != wire::kProtocol) {
      refuse(client, "it belongs to another version of kerntap");
    } else if (hello.request == wire::Request::Join) {
      join(client, hello);
    } else if (hello.request == wire::Request::Unused) {
      closing_.on_shim_unused();
    } else if (hello.request == wire::Request::Finish) {
      exiting_.push_back(std::move(client));
    } else if (hello.request == wire::Request::Trigger) {
      const Fields fields = split_fields(std::string_view(message).substr(sizeof hello));
      std::vector<options::Variable> variables;
      for (std::size_t index = 0; index + 1 < fields.size(); index += 2)
        variables.emplace_back(fields[index], fields[index + 1]);
      captures_.trigger(std::move(client.socket), variables);
    }
    return true;
  }

  void refuse(const Client& client, const std::string& cause) {
    run_.warn(fmt::format("process {} is not being recorded: {}", client.pid, cause), cause);
    const std::string message = static_cast<char>(wire::Reply::Refused) + cause;
    send(client.socket.get(), message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  Process* find(std::uint32_t serial) {
    const auto found = std::ranges::find(processes_, serial, &Process::serial);
    return found != processes_.end() ? &*found : nullptr;
  }

  Process* nearest_ancestor(int pid) {
    for (const int ancestor : processes_.empty() ? std::vector<int>() : ancestors_of(pid)) {
      const auto found = std::ranges::find(processes_, ancestor, &Process::pid);
      if (found != processes_.end()) return &*found;
    }
    return nullptr;
  }

  void join(const Client& client, const wire::Hello& hello) {
    Process* parent = hello.forked_from != 0 ? find(hello.forked_from) : nearest_ancestor(client.pid);
    try {
      Process& process =
          processes_.emplace_back(run_, client.pid, ++last_serial_, parent, hello.forked_from != 0);
      wire::Welcome welcome{.serial = process.serial(),
                            .use_counter = run_.clock.uses_counter(),
                            .settings = run_.options.settings};
      if (const auto news = process.news_of_parent()) {
        welcome.follows = true;
        welcome.follow = *news;
      }
      if (const auto window = captures_.window_for_newcomer()) {
        welcome.has_window = true;
        welcome.window = *window;
      }
      const wire::Capture capture = welcome.settings.capture;
      welcome.takes_commands = welcome.has_window || run_.is_flight_recorder() ||
                               capture == wire::Capture::Trigger ||
                               (parent != nullptr && capture != wire::Capture::All);
      welcome.wait_at_exit = launcher_pid_ == 0 && parent == nullptr && hello.forked_from == 0;
      wire::DescriptorMessage(&welcome, sizeof welcome)
          .send(client.socket.get(), process.area().hand_out().get());
      const auto state = process_state(client.pid);
      if (state && state->parent == launcher_pid_) program_pid_ = client.pid;
      busy_ns_ = wire::clock_ns();
    } catch (const Error& error) {
      refuse(client, error.what());
    }
  }

  // Nothing while it runs, or while the launcher is about to say how it ended.
  std::optional<Ending> ending_of(Process& process) {
    if (std::ranges::find(exiting_, process.pid(), &Client::pid) != exiting_.end() &&
        process.shared().exited != 0)
      return Ending{};
    const SharedArea::User user = process.area().user();
    if (user == SharedArea::User::Running) return std::nullopt;
    if (user == SharedArea::User::Replaced || process.pid() != program_pid_ || !launcher_)
      return Ending{.by_exec = user == SharedArea::User::Replaced};
    if (program_ended_ns_ == 0) return std::nullopt;
    return Ending{.by_exec = program_end_.signal == 0, .signal = program_end_.signal};
  }

  void drain(std::int64_t now_ns) {
    for (Process& process : processes_) {
      if (process.drain(now_ns)) busy_ns_ = now_ns;
    }
    if (now_ns - liveness_ns_ < kLivenessPeriodNs && !someone_waits()) return;
    liveness_ns_ = now_ns;
    for (auto process = processes_.begin(); process != processes_.end();) {
      const std::optional<Ending> ending = ending_of(*process);
      if (!ending) {
        ++process;
        continue;
      }
      process->finish(*ending, captures_.cycle_for_ending(*process));
      closing_.on_process_ended(*process);
      for (Process& other : processes_) other.forget_parent(*process);
      // It waits for its traces for as long as the heartbeat in its area goes on.
      const auto next = std::next(process);
      if (std::ranges::find(exiting_, process->pid(), &Client::pid) != exiting_.end()) {
        finished_.splice(finished_.end(), processes_, process);
      } else {
        processes_.erase(process);
      }
      process = next;
    }
    for (Process& process : finished_) process.area()->heartbeat_ns.store(now_ns);
  }

  void release_waiters(std::int64_t now_ns) {
    if (!someone_waits() || !greeting_.empty()) return;
    const auto is_running = [&](int pid) {
      return std::ranges::find(processes_, pid, &Process::pid) != processes_.end();
    };
    // The last to go waits for the closing message too.
    if (!processes_.empty()) {
      const auto pending = run_.exports.pending();
      std::erase_if(exiting_, [&](const Client& client) {
        if (is_running(client.pid) ||
            std::ranges::find(pending, client.pid, &ExportJob::pid) != pending.end())
          return false;
        finished_.remove_if([&](const Process& process) { return process.pid() == client.pid; });
        return true;
      });
    }
    if (program_ended_ns_ == 0 || (!processes_.empty() && now_ns - program_ended_ns_ < kStragglerPatienceNs))
      return;
    if (std::ranges::any_of(run_.exports.pending(),
                            [&](const ExportJob* job) { return !is_running(job->pid); }))
      return;
    if (processes_.empty() && !is_idle()) return;
    program_ended_ns_ = 0;
    if (processes_.empty()) {
      released_launcher_ = std::move(launcher_);
    } else {
      leave_to_background();
      launcher_.reset();
    }
  }

  void leave_to_background() {
    for (const Process& process : processes_) {
      say("process {} is still running; its traces will be written to {}", process.pid(),
          run_.options.output.string());
    }
    closing_.print(program_end_.signal, true);
    // Whoever reads the launcher's output waits until every copy of it is closed.
    const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
    dup2(nowhere.get(), STDERR_FILENO);
    const auto goes_on = static_cast<char>(wire::Reply::Done);
    send(launcher_.get(), &goes_on, 1, MSG_NOSIGNAL);
  }

  Run& run_;
  Descriptor listener_;
  Descriptor launcher_;
  Descriptor released_launcher_;  // hung up as the collector ends
  int launcher_pid_;
  int program_pid_ = 0;
  wire::Hello program_end_;
  std::int64_t program_ended_ns_ = 0;

  Processes processes_;
  Processes finished_;
  std::vector<Client> greeting_;
  std::vector<Client> exiting_;  // with no launcher, a process waits at its exit for its traces
  Captures captures_{run_, processes_};
  ClosingMessage closing_{run_};
  std::uint32_t last_serial_ = 0;
  std::int64_t busy_ns_ = 0;
  std::int64_t liveness_ns_ = 0;
};

}  // namespace

void serve(Run& run, Descriptor listener, Descriptor launcher, const std::function<void()>& tidy_up) {
  Collector(run, std::move(listener), std::move(launcher)).serve(tidy_up);
}

}  // namespace kerntap::collect
