// The shim loads a copy of libunwind under a name of its own, with RTLD_LOCAL. Linked in the usual way, its
// _Unwind_* functions would displace libgcc's and break exceptions, and it would clash with a program's own
// copy. Its imports are then rebound, for three reasons:
// - its calls to itself must not reach a libunwind that the program has loaded;
// - its calls to libc must not reach a sanitizer, since it makes some after the sanitizer has let a thread
// go;
// - it tests whether memory is readable by writing it to a pipe that it keeps open. A program that closes
//   all descriptors and opens files would have those read and written instead.
#include "interpose/stacks/unwinder.hpp"

#include <dlfcn.h>
#include <link.h>

#include <span>

#include "interpose/core/session.hpp"
#include "interpose/host/foreign.hpp"
#include "interpose/host/launch_context.hpp"
#include "interpose/host/loader.hpp"
#include "interpose/host/manners.hpp"

namespace kerntap::interpose::stacks {
namespace {

constexpr int kNoPipe = 0x7ffffff0;  // above any real descriptor

int open_no_pipe(int* ends, int /*flags*/) {
  ends[0] = ends[1] = kNoPipe;
  return 0;
}

ssize_t read_unless_pipe(int descriptor, void* buffer, std::size_t size) {
  if (descriptor != kNoPipe) return read(descriptor, buffer, size);
  errno = EAGAIN;
  return -1;
}

ssize_t write_unless_pipe(int descriptor, const void* bytes, std::size_t size) {
  if (descriptor != kNoPipe) return write(descriptor, bytes, size);
  return is_readable(bytes) ? static_cast<ssize_t>(size) : -1;
}

long syscall_unless_pipe(long number, long first, const void* second, long third, long fourth, long fifth,
                         long sixth) {
  if (number == SYS_write) return write_unless_pipe(static_cast<int>(first), second, third);
  return syscall(number, first, second, third, fourth, fifth, sixth);
}

void* replacement_for(void* handle, const ElfW(Sym) & symbol, std::string_view name) {
  if (name == "pipe2") return reinterpret_cast<void*>(open_no_pipe);
  if (name == "read") return reinterpret_cast<void*>(read_unless_pipe);
  if (name == "write") return reinterpret_cast<void*>(write_unless_pipe);
  if (name == "syscall") return reinterpret_cast<void*>(syscall_unless_pipe);
  void* in_dependencies = nullptr;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): ELF's strings end in a null
  if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) find_symbol(handle, name.data(), in_dependencies);
  return in_dependencies;
}

// NOLINTBEGIN(performance-no-int-to-ptr): ELF tables hold addresses as integers.
std::uintptr_t dynamic_entry(const link_map& library, ElfW(Sxword) tag) {
  for (const ElfW(Dyn)* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

bool rebind(void* handle, const link_map& library, ElfW(Sxword) table_tag, ElfW(Sxword) size_tag) {
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(dynamic_entry(library, DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(dynamic_entry(library, DT_STRTAB));
  const std::span relocations(reinterpret_cast<const ElfW(Rela)*>(dynamic_entry(library, table_tag)),
                              dynamic_entry(library, size_tag) / sizeof(ElfW(Rela)));
  const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  for (const ElfW(Rela) & relocation : relocations) {
    const ElfW(Sym) & symbol = symbols[ELF64_R_SYM(relocation.r_info)];
    const bool is_own = symbol.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol.st_info) != STT_TLS;
    void* target = is_own ? reinterpret_cast<void*>(library.l_addr + symbol.st_value + relocation.r_addend)
                          : replacement_for(handle, symbol, names + symbol.st_name);
    const std::uintptr_t slot = library.l_addr + relocation.r_offset;
    if (target == nullptr || *reinterpret_cast<void**>(slot) == target) continue;
    // The page stays writable: another thread may be doing the same.
    if (mprotect(reinterpret_cast<void*>(slot & ~(page_size - 1)), page_size, PROT_READ | PROT_WRITE) != 0)
      return false;
    *reinterpret_cast<void**>(slot) = target;
  }
  return true;
}
// NOLINTEND(performance-no-int-to-ptr)

template <class Pointer>
bool find(void* handle, const char* prefix, const char* name, Pointer& pointer) {
  std::array<char, 64> symbol{};
  std::snprintf(symbol.data(), symbol.size(), "%s%s", prefix, name);
  return find_symbol(handle, symbol.data(), pointer);
}

bool find_functions(void* handle, Unwinder& found) {
  if constexpr (kHasFrameRules) {
    const processor::UnwindNames& names = processor::kUnwindNames;
    void** address_space = nullptr;
    int (*set_caching_policy)(void* address_space, int policy) = nullptr;
    if (!find(handle, names.prefix, "local_addr_space", address_space) ||
        !find(handle, names.prefix, "set_caching_policy", set_caching_policy))
      return false;
    found.address_space = *address_space;
    // What it would cache goes stale when a library is unloaded.
    constexpr int kNoCache = 0;
    return set_caching_policy(found.address_space, kNoCache) == 0 &&
           find_symbol(handle, names.getcontext, found.getcontext) &&
           find(handle, names.prefix, "get_proc_info_by_ip", found.get_proc_info_by_ip) &&
           find(handle, names.prefix, "init_local", found.init_local) &&
           find(handle, names.prefix, "step", found.step) &&
           find(handle, names.prefix, "get_reg", found.get_reg) &&
           find(handle, names.prefix, "get_save_loc", found.get_save_loc);
  }
  return find_symbol(handle, "unw_backtrace", found.backtrace);
}

// No lock: a library's constructor may launch while it holds the loader's. Doing this twice is harmless.
const Unwinder* load() {
  void* handle =
      open_library(launch_context().beside_shim("libkerntap-unwind.so").data(), RTLD_NOW | RTLD_LOCAL);
  const link_map* library = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0) {
    session::note("native stacks are not recorded: %s", loader_error());
    return nullptr;
  }
  if (!rebind(handle, *library, DT_JMPREL, DT_PLTRELSZ) || !rebind(handle, *library, DT_RELA, DT_RELASZ)) {
    session::note("native stacks are not recorded: libunwind could not be isolated: %s",
                  std::strerror(errno));
    return nullptr;
  }
  auto* loaded = static_cast<Unwinder*>(map_pages(sizeof(Unwinder)));
  if (loaded == nullptr || find_functions(handle, *loaded)) return loaded;
  session::note("native stacks are not recorded: libkerntap-unwind.so lacks a function");
  return nullptr;
}

constinit std::atomic<const Unwinder*> loaded_unwinder{nullptr};
constinit std::atomic<bool> has_tried{false};

}  // namespace

const Unwinder* unwinder() {
  if (!has_tried.load(std::memory_order_acquire)) [[unlikely]] {
    loaded_unwinder = on_spare_stack(load);
    has_tried = true;
  }
  return loaded_unwinder.load(std::memory_order_acquire);
}

}  // namespace kerntap::interpose::stacks
