// RecordFunction callbacks that do nothing, or only read the counter: the floors for any profiler of
// operators.
#include <dlfcn.h>

#include "interpose/sources/torch/libtorch.hpp"
#include "wire/cpu.hpp"

namespace torch = kerntap::interpose::torch;

namespace {

torch::Library functions;
torch::CallbackHandle handle = 0;
volatile std::uint64_t sink = 0;

template <class Pointer>
bool find_symbol(void* library, const char* name, Pointer& pointer) {
  return (pointer = reinterpret_cast<Pointer>(dlsym(library, name))) != nullptr;
}

template <bool ReadsCounter>
void end(const torch::RecordFunction& /*call*/, torch::Context* /*context*/) {
  if (ReadsCounter) sink = kerntap::processor::read_counter();
}

template <bool ReadsCounter>
std::unique_ptr<torch::Context> start(const torch::RecordFunction& call) {
  end<ReadsCounter>(call, nullptr);
  return nullptr;
}

}  // namespace

extern "C" bool add_empty_callback(bool reads_counter) {
  void* library = dlopen("libtorch_cpu.so", RTLD_NOLOAD | RTLD_LAZY);
  if (library == nullptr ||
      !find_symbol(library, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
                   functions.add_global_callback) ||
      !find_symbol(library, "_ZN2at14removeCallbackEm", functions.remove_callback)) {
    return false;
  }
  torch::Callback callback{.start = reads_counter ? start<true> : start<false>,
                           .end = reads_counter ? end<true> : end<false>};
  callback.scopes.fill(true);
  handle = functions.add_global_callback(callback);
  return true;
}

extern "C" void remove_empty_callback() { functions.remove_callback(handle); }
