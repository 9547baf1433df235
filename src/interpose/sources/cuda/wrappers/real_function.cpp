#include "interpose/sources/cuda/wrappers/real_function.hpp"

#include <dlfcn.h>
#include <link.h>

#include "interpose/host/loader.hpp"
#include "interpose/host/manners.hpp"
#include "interpose/host/spare_memory.hpp"
#include "interpose/writer/hash.hpp"

namespace kerntap::interpose::cuda {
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

std::uint64_t name_hash_of(const Dl_info& module) { return hash_text(module.dli_fname) | 1; }

Caller* reuse_entry(std::uint64_t name_hash) {
  for (Caller* caller = newest_caller; caller != nullptr; caller = caller->older) {
    std::uint64_t free = 0;
    if (caller->name_hash.compare_exchange_strong(free, name_hash)) return caller;
  }
  return nullptr;
}

Caller* add_entry(std::uint64_t name_hash) {
  auto* caller = static_cast<Caller*>(map_pages(sizeof(Caller)));
  if (caller == nullptr) return nullptr;
  caller->name_hash = name_hash;
  while (!newest_caller.compare_exchange_weak(caller->older, caller)) {
  }
  return caller;
}

// Null if memory has run out. The caller's functions are then looked up at each call.
Caller* entry_for(const Dl_info& module, const void* return_address) {
  const auto address = reinterpret_cast<std::uintptr_t>(return_address);
  if (Caller* known = caller_at(address)) return known;
  Caller* caller = reuse_entry(name_hash_of(module));
  if (caller == nullptr) caller = add_entry(name_hash_of(module));
  if (caller == nullptr) return nullptr;
  caller->is_pytorch_allocator = file_name(module.dli_fname).starts_with("libc10_cuda");
  // Generated code is in no module, so its page stands for one.
  constexpr std::uintptr_t kPage = 4096;
  const bool is_generated = module.dli_fbase == nullptr;
  caller->begin = is_generated ? address & ~(kPage - 1) : reinterpret_cast<std::uintptr_t>(module.dli_fbase);
  caller->size = is_generated ? kPage : mapped_size(module.dli_fbase);
  return caller;
}

}  // namespace

void* resolve(std::size_t wrapper, const char* name, const void* return_address) {
  const SystemCallGuard system_calls;
  const Dl_info module = module_of(return_address);
  void* function = on_spare_stack([&] { return look_up(name, module.dli_fname); });
  // With the loader unusable, a private runtime can be reached only through what was found earlier.
  for (const Caller* other = newest_caller; function == nullptr && other != nullptr; other = other->older)
    function = other->functions[wrapper];
  if (Caller* caller = entry_for(module, return_address)) caller->functions[wrapper].store(function);
  return function;
}

void forget_unloaded_callers() {
  static constinit std::atomic<std::uint64_t> known_unloads{0};
  if (newest_caller == nullptr) return;
  const SystemCallGuard system_calls;
  const std::uint64_t unloads = count_unloaded_libraries();
  if (known_unloads.exchange(unloads) == unloads) return;
  for (Caller* caller = newest_caller; caller != nullptr; caller = caller->older) {
    if (caller->size == 0) continue;
    const Dl_info module = module_of(reinterpret_cast<const void*>(caller->begin.load()));
    if (name_hash_of(module) == caller->name_hash || caller->size.exchange(0) == 0) continue;
    for (std::atomic<void*>& function : caller->functions) function = nullptr;
    caller->name_hash = 0;
  }
}

}  // namespace kerntap::interpose::cuda
