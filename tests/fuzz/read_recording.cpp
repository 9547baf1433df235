// Any bytes as a recording: they are replayed or refused, and every time that comes out is sane.
#include <sys/mman.h>

#include <cstdlib>

#include "replay/replay.hpp"
#include "support/error.hpp"
#include "support/files.hpp"

using namespace kerntap;

namespace {

struct Checker : trace::Sink {
  void event(const trace::Event& event) override {
    if (event.start_ns < 0 || event.duration_ns < 0) std::abort();
    copy = event.name;
    for (const trace::Argument& argument : event.arguments) copy = argument.key;
  }

  std::string copy;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  const Descriptor file(memfd_create("recording", 0));
  if (write(file.get(), bytes, size) != static_cast<ssize_t>(size)) std::abort();
  try {
    Checker checker;
    replay::replay({replay::RecordedCycle(1, {"/proc/self/fd/" + std::to_string(file.get())})}, checker,
                   {.scratch = scratch_folder()});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
