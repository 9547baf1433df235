#include "interpose/stacks/native_stack.hpp"

#include "interpose/host/manners.hpp"
#include "interpose/sources/python/python_stack.hpp"
#include "interpose/stacks/fork_guard.hpp"
#include "interpose/stacks/modules.hpp"
#include "interpose/stacks/unwinder.hpp"

namespace kerntap::interpose::stacks {
namespace {

[[gnu::noinline]] wire::Id define_stack(Stream& stream, std::uint64_t hash,
                                        std::span<void* const> addresses) {
  const Unnoticed unnoticed;
  std::array<wire::NativeFrame, wire::kMaxStackDepth> storage{};
  const auto frames = std::span(storage).first(addresses.size());
  locate(stream, addresses, frames);
  return stream.define(wire::Definition::NativeStack, hash,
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

}  // namespace

wire::Stack capture(Recorder& recorder) {
  ThreadState& thread = recorder.thread();
  wire::Stack stack;
  if (thread.content.python_stacks()) stack.python = python::capture_stack(recorder);
  if (thread.content.native_stacks()) stack.native = native_stack(thread);
  return stack;
}

}  // namespace kerntap::interpose::stacks
