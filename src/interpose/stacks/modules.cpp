#include "interpose/stacks/modules.hpp"

#include <link.h>

#include <algorithm>
#include <climits>

#include "interpose/host/loader.hpp"
#include "interpose/host/manners.hpp"
#include "interpose/host/spare_memory.hpp"
#include "interpose/stacks/fork_guard.hpp"
#include "interpose/stacks/vacated_addresses.hpp"
#include "interpose/writer/hash.hpp"

// NOLINTBEGIN(performance-no-int-to-ptr): ELF tables hold addresses as integers.
namespace kerntap::interpose::stacks {
namespace {

struct Extent {
  std::uintptr_t begin = UINTPTR_MAX;
  std::uintptr_t end = 0;
};

// Finding a path takes many system calls, and each thread defines its modules in each segment. The lock that
// dl_iterate_phdr holds guards these.
struct KnownModule {
  std::uint64_t hash;
  std::size_t size;
  std::array<char, 496> bytes;
};
constinit std::array<KnownModule, 256> known_modules{};

std::span<const ElfW(Phdr)> segments_of(const dl_phdr_info& module) {
  return {module.dlpi_phdr, module.dlpi_phnum};
}

Extent code_extent(const dl_phdr_info& module) {
  Extent extent;
  for (const ElfW(Phdr) & segment : segments_of(module)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    extent.begin = std::min(extent.begin, module.dlpi_addr + segment.p_vaddr);
    extent.end = std::max(extent.end, module.dlpi_addr + segment.p_vaddr + segment.p_memsz);
  }
  return extent;
}

std::string_view build_id(const dl_phdr_info& module) {
  for (const ElfW(Phdr) & segment : segments_of(module)) {
    if (segment.p_type != PT_NOTE) continue;
    const std::size_t alignment = segment.p_align == 8 ? 8 : 4;
    const auto padded = [alignment](std::size_t size) {
      return (size + alignment - 1) / alignment * alignment;
    };
    wire::Bytes notes(reinterpret_cast<const char*>(module.dlpi_addr + segment.p_vaddr), segment.p_memsz);
    while (notes.size() >= sizeof(ElfW(Nhdr))) {
      const auto note = wire::load<ElfW(Nhdr)>(notes);
      const std::size_t content = padded(sizeof note + note.n_namesz);
      if (content + note.n_descsz > notes.size()) break;
      const std::string_view owner(notes.data() + sizeof note, note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID && owner.starts_with("GNU"))
        return {notes.data() + content, std::min<std::size_t>(note.n_descsz, UCHAR_MAX)};
      notes = notes.subspan(std::min(notes.size(), padded(content + note.n_descsz)));
    }
  }
  return {};
}

// Writes up to PATH_MAX bytes, and returns the path's length. The file may have been replaced or removed.
std::size_t find_path(const dl_phdr_info& module, char* path) {
  // A library's name may be relative, and the program has none here.
  const std::string_view name = module.dlpi_name;
  if (!name.empty())
    return realpath(module.dlpi_name, path) != nullptr ? std::strlen(path) : name.copy(path, PATH_MAX);
  constexpr std::string_view kDeleted = " (deleted)";
  const std::string_view link(path, std::max<ssize_t>(readlink("/proc/thread-self/exe", path, PATH_MAX), 0));
  return link.size() - (link.ends_with(kDeleted) ? kDeleted.size() : 0);
}

wire::Id define_module(Definer definer, const dl_phdr_info& module, Extent extent) {
  const std::uint64_t hash = mix(mix(extent.begin, unload_count.load()), hash_text(module.dlpi_name));
  if (const wire::Id known = definer.find(wire::Definition::Module, hash)) return known;
  KnownModule& cached = known_modules[hash % known_modules.size()];
  if (cached.hash == hash)
    return definer.define(wire::Definition::Module, hash, {cached.bytes.data(), cached.size});
  if constexpr (!kHasFrameRules) vacated_addresses::watch(extent.begin, extent.end);

  const SparePages storage;
  char* const bytes = storage.data();
  if (bytes == nullptr) return 0;
  const std::string_view id = build_id(module);
  bytes[0] = static_cast<char>(id.size());
  char* path = std::ranges::copy(id, bytes + 1).out;
  const std::size_t size = 1 + id.size() + on_spare_stack([&] { return find_path(module, path); });
  if (size <= cached.bytes.size()) {
    std::copy_n(bytes, size, cached.bytes.begin());
    cached.size = size;
    cached.hash = hash;
  }
  return definer.define(wire::Definition::Module, hash, {bytes, size});
}

}  // namespace

void locate(Definer definer, std::span<void* const> addresses, std::span<wire::NativeFrame> frames) {
  constexpr std::uint64_t kAddressMask = (std::uint64_t{1} << 48) - 1;
  std::ranges::transform(addresses, frames.begin(), [](void* address) {
    return wire::NativeFrame{reinterpret_cast<std::uintptr_t>(address) & kAddressMask, 0};
  });
  std::size_t unclaimed = frames.size();
  auto claim_frames = [&](const dl_phdr_info& module) {
    const Extent extent = code_extent(module);
    wire::Id id = 0;
    for (wire::NativeFrame& frame : frames) {
      if (frame.module != 0 || frame.address <= extent.begin || frame.address > extent.end) continue;
      if (id == 0) id = define_module(definer, module, extent);
      if (id == 0) continue;
      frame = {(frame.address - module.dlpi_addr) & kAddressMask, id};
      --unclaimed;
    }
    return unclaimed == 0;
  };
  dl_iterate_phdr([](dl_phdr_info* module, std::size_t,
                     void* claim) { return (*static_cast<decltype(claim_frames)*>(claim))(*module) ? 1 : 0; },
                  &claim_frames);
}

void after_dlclose() {
  static constinit std::atomic<std::uint64_t> known_unloads{0};
  const SystemCallGuard system_calls;
  // Around a fork, the loader may not be there to ask.
  if (ForkGuard::obstacles == 0) {
    const std::uint64_t unloads = count_unloaded_libraries();
    if (known_unloads.exchange(unloads) == unloads) return;
  }
  ++unload_count;
  if constexpr (!kHasFrameRules) vacated_addresses::reserve_unloaded();
}

}  // namespace kerntap::interpose::stacks
// NOLINTEND(performance-no-int-to-ptr)
