// Opening libraries, and finding the functions that the shim stands in front of.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "interpose/host/spare_memory.hpp"

namespace kerntap::interpose {

// False in a child that was forked while another thread was inside the loader. The loader's lists then stay
// half changed for good, and glibc aborts on the next dlopen.
inline bool loader_is_sound() {
  // dladdr waits for a live thread that is loading, so a change that outlasts many calls has no owner.
  for (int attempt = 0; attempt < 200; ++attempt) {
    if (__atomic_load_n(&_r_debug.r_state, __ATOMIC_ACQUIRE) == r_debug::RT_CONSISTENT) return true;
    Dl_info unused{};
    dladdr(nullptr, &unused);
  }
  return false;
}

inline void* open_library(const char* path, int flags) {
  return loader_is_sound() ? on_spare_stack([&] { return dlopen(path, flags); }) : nullptr;
}

// Why `open_library` has just failed.
inline const char* loader_error() {
  const char* error = dlerror();
  return error != nullptr ? error : "the process was forked while another thread was loading a library";
}

// Nameless for an address that is in no module.
inline Dl_info module_of(const void* address) {
  Dl_info module{};
  if (address == nullptr || dladdr(address, &module) == 0) module = {"", nullptr, nullptr, nullptr};
  return module;
}

// Of the module that is mapped at `base`.
inline std::uintptr_t mapped_size(const void* base) {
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

// How many libraries the process has unloaded. Most calls of dlclose unload none.
inline std::uint64_t count_unloaded_libraries() {
  std::uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* result) {
        *static_cast<std::uint64_t*>(result) = module->dlpi_subs;
        return 1;
      },
      &count);
  return count;
}

// Looks in a loaded library and in what it depends on, which RTLD_NEXT misses if they were loaded privately.
// Never gives the shim's own definition.
inline void* find_in_loaded(const char* library, const char* name) {
  void* handle = *library != '\0' ? open_library(library, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (handle == nullptr) return nullptr;
  void* function = dlsym(handle, name);
  dlclose(handle);
  const Dl_info shim = module_of(reinterpret_cast<void*>(&loader_is_sound));
  return module_of(function).dli_fbase != shim.dli_fbase ? function : nullptr;
}

// Ends a search: keeps the function's library loaded for good, and hides our failed look-ups from the
// program.
inline void* settle_on(void* function) {
  if (function != nullptr) open_library(module_of(function).dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  dlerror();
  return function;
}

}  // namespace kerntap::interpose
