#include "interpose/stacks/native_stack.hpp"

#include <algorithm>

#include "interpose/host/loader.hpp"
#include "interpose/host/manners.hpp"
#include "interpose/stacks/fork_guard.hpp"
#include "interpose/stacks/modules.hpp"
#include "interpose/stacks/unwinder.hpp"

namespace kerntap::interpose::stacks {
namespace {

[[gnu::noinline]] wire::Id define_stack(Definer definer, std::uint64_t hash,
                                        std::span<void* const> addresses) {
  const SystemCallGuard system_calls;
  std::array<wire::NativeFrame, wire::kMaxStackDepth> storage{};
  const auto frames = std::span(storage).first(addresses.size());
  locate(definer, addresses, frames);
  return definer.define(wire::Definition::NativeStack, hash,
                        {reinterpret_cast<const char*>(frames.data()), frames.size_bytes()});
}

// `frame` is `native_stack`'s, so the two frames that are not recorded are that one's and this one's.
[[gnu::noinline]] wire::Id unwind(ThreadState& thread, const std::uintptr_t* frame, std::uint64_t unloads) {
  const Unwinder* library = unwinder();
  const ForkGuard guard(thread);
  if (library == nullptr || !guard) return 0;

  constexpr int kOwnFrames = 2;
  std::array<void*, kOwnFrames + wire::kMaxStackDepth> storage;
  const int saved_errno = errno;
  const int depth = library->backtrace(storage.data(), storage.size());
  errno = saved_errno;
  if (depth <= kOwnFrames) return 0;

  const auto addresses = std::span(storage).first(depth).subspan(kOwnFrames);
  const std::uint64_t hash = mix(hash_bytes(addresses.data(), addresses.size_bytes()), unloads);
  thread.stack_memo.note(*library, frame, addresses, hash);
  const wire::Id known = thread.stream.find(wire::Definition::NativeStack, hash);
  return known != 0 ? known : define_stack(thread.stream, hash, addresses);
}

// Calls `use(addresses)`, which are empty if the stack cannot be unwound now.
template <class Use>
auto with_return_addresses(ThreadState& thread, Use use) {
  const SystemCallGuard system_calls;
  const Unwinder* library = unwinder();
  const ForkGuard guard(thread);
  std::array<void*, wire::kMaxStackDepth> storage;
  const int depth = library != nullptr && guard ? library->backtrace(storage.data(), storage.size()) : 0;
  return use(std::span(storage).first(std::max(depth, 0)));
}

}  // namespace

[[gnu::noinline]] wire::Id native_stack(ThreadState& thread) {
  const auto* frame = static_cast<const std::uintptr_t*>(__builtin_frame_address(0));
  const std::uint64_t unloads = unload_count.load(std::memory_order_relaxed);
  thread.stack_memo.check_unloads(unloads);
  const std::uint64_t hash = thread.stack_memo.recognise(frame);
  wire::Id id = hash != 0 ? thread.stream.find(wire::Definition::NativeStack, hash) : wire::Id{0};
  if (id == 0) id = unwind(thread, frame, unloads);
  asm volatile("" : "+r"(id));  // not a tail call: `frame` must stay alive
  return id;
}

Kept keep_native_stack(ThreadState& thread) {
  return with_return_addresses(thread, [](std::span<void* const> addresses) {
    if (addresses.empty()) return Kept();
    const std::uint64_t hash = mix(hash_bytes(addresses.data(), addresses.size_bytes()), unload_count);
    Keeper keeper;
    const wire::Id known = keeper.find(wire::Definition::NativeStack, hash);
    return keeper.keep(known != 0 ? known : define_stack(keeper, hash, addresses));
  });
}

bool is_called_by_loader(ThreadState& thread) {
  const auto* loader = reinterpret_cast<const void*>(_r_debug.r_ldbase);
  const std::uintptr_t size = mapped_size(loader);
  return with_return_addresses(thread, [&](std::span<void* const> addresses) {
    return std::ranges::any_of(addresses, [&](const void* address) {
      return reinterpret_cast<std::uintptr_t>(address) - _r_debug.r_ldbase < size;
    });
  });
}

}  // namespace kerntap::interpose::stacks
