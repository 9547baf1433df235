// Does what its arguments say, in order. `WORD=VALUE` is one action; `WORD=VALUE [ ... ]` runs a block.
#include <cuda_profiler_api.h>
#include <nvtx3/nvToolsExt.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "simgpu/program.hpp"

namespace {

using Words = std::span<char*>;
using Value = const std::string&;

const simgpu::Kernel kKernel("work");
const simgpu::Kernel kOtherKernel("stuck");
nvtxRangeId_t started_range = 0;

long number(Value value) { return value.empty() ? 1 : std::stol(value); }

void times(Value count, const std::function<void()>& action) {
  for (long left = number(count); left > 0; --left) action();
}

void range(const char* name) {
  nvtxRangePushA(name);
  nvtxRangePop();
}

void unique_range() {
  static thread_local long made = 0;
  range(("unique " + std::to_string(made++)).c_str());
}

bool input_has_ended() {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return poll(&input, 1, 0) > 0;
}

const std::map<std::string, void (*)(Value)> kActions{
    {"push", [](Value name) { nvtxRangePushA(name.c_str()); }},
    {"pop", [](Value) { nvtxRangePop(); }},
    {"range", [](Value name) { range(name.c_str()); }},
    {"ranges", [](Value count) { times(count, [] { range("range"); }); }},
    {"unique", [](Value count) { times(count, unique_range); }},
    {"mark", [](Value name) { nvtxMarkA(name.c_str()); }},
    {"name-thread", [](Value name) { nvtxNameOsThreadA(gettid(), name.c_str()); }},
    {"range-start", [](Value name) { started_range = nvtxRangeStartA(name.c_str()); }},
    {"range-end", [](Value) { nvtxRangeEnd(started_range); }},
    {"start", [](Value) { cudaProfilerStart(); }},
    {"stop", [](Value) { cudaProfilerStop(); }},
    {"launch", [](Value count) { times(count, [] { kKernel.launch(); }); }},
    {"launch-stuck", [](Value) { kOtherKernel.launch(); }},
    {"sync", [](Value) { cudaDeviceSynchronize(); }},
    {"poll", [](Value) { cudaStreamQuery(nullptr); }},
    {"poll-idle",
     [](Value) {
       static cudaStream_t idle = nullptr;
       if (idle == nullptr) cudaStreamCreateWithFlags(&idle, cudaStreamNonBlocking);
       cudaStreamQuery(idle);
     }},
    {"sleep", [](Value ms) { usleep(number(ms) * 1000); }},
    {"say", [](Value text) { dprintf(STDOUT_FILENO, "%s\n", text.c_str()); }},
    {"say-pid", [](Value) { dprintf(STDOUT_FILENO, "%d\n", getpid()); }},
    {"say-tracing",
     [](Value) { dprintf(STDOUT_FILENO, "%s\n", simgpu::tool_activity().tracing ? "tracing" : "idle"); }},
    {"read",
     [](Value) {
       for (char c = 0; read(STDIN_FILENO, &c, 1) == 1 && c != '\n';) {
       }
     }},
    {"raise", [](Value signal) { raise(static_cast<int>(number(signal))); }},
    {"kill-group", [](Value) { kill(0, SIGKILL); }},
    {"abort", [](Value) { std::abort(); }},
    {"exit", [](Value status) { std::exit(static_cast<int>(number(status))); }},
    {"_exit", [](Value status) { _exit(static_cast<int>(number(status))); }},
    {"_Exit", [](Value status) { std::_Exit(static_cast<int>(number(status))); }},
    {"quick-exit", [](Value status) { std::quick_exit(static_cast<int>(number(status))); }},
    {"exit-group", [](Value status) { syscall(SYS_exit_group, number(status)); }},
    {"daemon",
     [](Value) {
       if (daemon(1, 0) != 0) std::abort();
     }},
    {"setpgid", [](Value) { setpgid(0, 0); }},
    {"set-title",
     [](Value) {
       for (char** variable = environ; *variable != nullptr; ++variable)
         if ((*variable)[0] == 'K') **variable = '\0';
     }},
    {"thread-exit", [](Value) { pthread_exit(nullptr); }},
    {"wait",
     [](Value) {
       while (wait(nullptr) > 0) {
       }
     }},
    {"system",
     [](Value command) {
       if (std::system(command.c_str()) != 0) std::abort();
     }},  // NOLINT(bugprone-command-processor)
    {"chdir",
     [](Value folder) {
       if (chdir(folder.c_str()) != 0) std::abort();
     }},
    {"clearenv", [](Value) { clearenv(); }},
    {"closefrom", [](Value) { closefrom(3); }},
    {"close-output",
     [](Value) {
       for (const int stream : {0, 1, 2}) close(stream);
     }},
    {"setsid", [](Value) { setsid(); }},
};

// NOLINTBEGIN(misc-no-recursion)
void perform(Words words);

void perform_block(Value word, Value value, Words block) {
  const auto body = [block] { perform(block); };
  if (word == "repeat") times(value, body);
  if (word == "until-input") {
    while (!input_has_ended()) body();
  }
  if (word == "background") times(value, [&] { std::thread(body).detach(); });
  if (word == "threads") {
    std::vector<std::jthread> threads;
    times(value, [&] { threads.emplace_back(body); });
  }
  if (word == "fork") {
    times(value, [&] {
      if (fork() != 0) return;
      body();
      _exit(0);
    });
  }
  if (word == "exec") {
    std::vector<char*> command(block.begin(), block.end());
    command.push_back(nullptr);
    execvp(command.front(), command.data());
    std::abort();
  }
}

void perform(Words words) {
  while (!words.empty()) {
    const std::string text = words.front();
    const std::string word = text.substr(0, text.find('='));
    const std::string value = text.substr(std::min(text.size(), word.size() + 1));
    words = words.subspan(1);
    if (words.empty() || std::string(words.front()) != "[") {
      kActions.at(word)(value);
      continue;
    }
    std::size_t length = 1;
    for (int depth = 1; depth > 0; ++length)
      depth += int{std::string(words[length]) == "["} - int{std::string(words[length]) == "]"};
    perform_block(word, value, words.subspan(1, length - 2));
    words = words.subspan(length);
  }
}
// NOLINTEND(misc-no-recursion)

}  // namespace

int main(int argc, char** argv) { perform({argv + 1, argv + argc}); }
