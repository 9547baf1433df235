// Prints each signal that it gets. After a line of input it dies of the last, the way a careful program does.
#include <errno.h>
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t last_signal;

static void announce(int signal) {
  const char line[] = {(char)('0' + signal / 10), (char)('0' + signal % 10), '\n'};
  last_signal = signal;  // first, since the line brings on the next signal
  if (write(STDOUT_FILENO, line, sizeof line) < 0) _exit(1);
}

int main(void) {
  const int signals[] = {SIGINT, SIGTERM, SIGUSR1, SIGHUP};
  for (unsigned index = 0; index < sizeof signals / sizeof *signals; ++index)
    signal(signals[index], announce);
  nvtxRangePushA("waiting");
  dprintf(STDOUT_FILENO, "ready\n");
  for (char typed = 0; typed != '\n' && (read(STDIN_FILENO, &typed, 1) > 0 || errno == EINTR);) {
  }
  if (last_signal == 0) return 0;
  signal(last_signal, SIG_DFL);
  return raise(last_signal);
}
