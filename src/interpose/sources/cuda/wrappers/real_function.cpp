#include "interpose/sources/cuda/wrappers/real_function.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <span>

#include "interpose/host/loader.hpp"
#include "interpose/host/manners.hpp"

namespace kerntap::interpose::runtime {
namespace {

// "libcudart.so.12" for a function in libcudart.so.12.4.127; empty if it is not in a runtime.
std::string_view runtime_of(const void* function) {
  constexpr std::string_view kWithMajor = "libcudart.so.NN";
  const std::string_view name = file_name(module_of(function).dli_fname);
  return name.starts_with("libcudart.so.") ? name.substr(0, kWithMajor.size()) : "";
}

void* look_up(const char* name, const char* caller) {
  void* global = dlsym(RTLD_NEXT, name);
  void* own = find_in_loaded(caller, name);
  // The loader prefers the global one, unless its symbol version is another runtime's.
  const bool other_version =
      !runtime_of(global).empty() && !runtime_of(own).empty() && runtime_of(global) != runtime_of(own);
  void* function = global != nullptr && !other_version ? global : own;
  // After a tail call, the return address is not in the module that called.
  for (const char* library :
       {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0", "libcupti.so.13", "libcupti.so.12"}) {
    if (function == nullptr) function = find_in_loaded(library, name);
  }
  return settle_on(function);
}

std::uintptr_t mapped_size(const void* base) {
  const auto& header = *static_cast<const ElfW(Ehdr)*>(base);
  const auto* first = reinterpret_cast<const ElfW(Phdr)*>(static_cast<const char*>(base) + header.e_phoff);
  std::uintptr_t lowest = UINTPTR_MAX;
  std::uintptr_t highest = 0;
  for (const ElfW(Phdr) & segment : std::span(first, header.e_phnum)) {
    if (segment.p_type != PT_LOAD) continue;
    lowest = std::min(lowest, segment.p_vaddr);
    highest = std::max(highest, segment.p_vaddr + segment.p_memsz);
  }
  return highest - lowest;
}

Caller& entry_for(std::uintptr_t begin, std::uintptr_t size) {
  static constinit std::array<Caller, 1024> callers{};
  static constinit std::atomic<std::size_t> taken{0};
  if (Caller* known = caller_at(begin)) return *known;
  const std::size_t index = taken++;
  if (index >= callers.size()) return callers.back();
  Caller& caller = callers[index];
  // The last one serves every address.
  const bool is_last = &caller == &callers.back();
  caller.begin = is_last ? 0 : begin;
  caller.size = is_last ? UINTPTR_MAX : size;
  while (!newest_caller.compare_exchange_weak(caller.older, &caller)) {
  }
  return caller;
}

}  // namespace

void* resolve(std::size_t wrapper, const char* name, const void* return_address) {
  const Unnoticed unnoticed;
  const Dl_info module = module_of(return_address);
  void* function = look_up(name, module.dli_fname);
  // With the loader unusable, a private runtime can be reached only through what was found earlier.
  for (const Caller* other = newest_caller; function == nullptr && other != nullptr; other = other->older)
    function = other->functions[wrapper];
  // Generated code is in no module, so its page stands for one.
  constexpr std::uintptr_t kPage = 4096;
  Caller& caller =
      module.dli_fbase != nullptr
          ? entry_for(reinterpret_cast<std::uintptr_t>(module.dli_fbase), mapped_size(module.dli_fbase))
          : entry_for(reinterpret_cast<std::uintptr_t>(return_address) & ~(kPage - 1), kPage);
  caller.functions[wrapper].store(function);
  return function;
}

}  // namespace kerntap::interpose::runtime
