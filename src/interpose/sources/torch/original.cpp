#include "interpose/sources/torch/original.hpp"

#include "interpose/host/loader.hpp"
#include "interpose/host/manners.hpp"

namespace kerntap::interpose::torch {

void* find_original(const char* symbol, const char* library_name, const void* caller) {
  const SystemCallGuard system_calls;
  void* address = dlsym(RTLD_NEXT, symbol);
  if (address == nullptr) address = find_in_loaded(library_name, symbol);
  // A wheel may carry its own copy under another name, which the caller then depends on.
  if (address == nullptr) address = find_in_loaded(module_of(caller).dli_fname, symbol);
  return settle_on(address);
}

}  // namespace kerntap::interpose::torch
