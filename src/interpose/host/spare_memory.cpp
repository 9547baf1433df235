#include "interpose/host/spare_memory.hpp"

#include <array>
#include <atomic>

#include "interpose/host/manners.hpp"

// Calls `function(argument)` with the stack pointer at `top`. Its tables lead an unwinder back to the caller.
extern "C" [[gnu::visibility("hidden")]] void kerntap_switch_stack(void* argument, void (*function)(void*),
                                                                   char* top);
asm(R"(
  .pushsection .text
  .p2align 4
  .globl kerntap_switch_stack
  .hidden kerntap_switch_stack
  .type kerntap_switch_stack, %function
kerntap_switch_stack:
  .cfi_startproc
)"
#if defined(__x86_64__)
    R"(
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  mov %rdx, %rsp
  call *%rsi
  leave
  .cfi_def_cfa %rsp, 8
)"
#else
    R"(
  stp x29, x30, [sp, -16]!
  .cfi_def_cfa_offset 16
  .cfi_offset 29, -16
  .cfi_offset 30, -8
  mov x29, sp
  .cfi_def_cfa_register 29
  mov sp, x2
  blr x1
  mov sp, x29
  ldp x29, x30, [sp], 16
  .cfi_def_cfa 31, 0
)"
#endif
    R"(
  ret
  .cfi_endproc
  .size kerntap_switch_stack, . - kerntap_switch_stack
  .popsection
)");

namespace kerntap::interpose {
namespace {

constexpr std::size_t kGuardSize = std::size_t{64} << 10;  // the largest page

// Beyond these, pages are mapped for each use.
constinit std::array<std::atomic<char*>, 64> unused{};
thread_local bool is_on_spare_stack __attribute__((tls_model("initial-exec"))) = false;

char* take_pages() {
  for (std::atomic<char*>& slot : unused) {
    if (slot.load(std::memory_order_relaxed) == nullptr) continue;
    if (char* pages = slot.exchange(nullptr)) return pages;
  }
  const SystemCallGuard system_calls;
  auto* guard = static_cast<char*>(map_pages(kGuardSize + SparePages::kSize));
  if (guard == nullptr) return nullptr;
  mprotect(guard, kGuardSize, PROT_NONE);
  return guard + kGuardSize;
}

}  // namespace

SparePages::SparePages() : pages_(take_pages()) {}

SparePages::~SparePages() {
  if (pages_ == nullptr) return;
  for (std::atomic<char*>& slot : unused) {
    char* none = nullptr;
    if (slot.load(std::memory_order_relaxed) == nullptr && slot.compare_exchange_strong(none, pages_)) return;
  }
  munmap(pages_ - kGuardSize, kGuardSize + kSize);
}

void call_on_spare_stack(void* argument, void (*function)(void*)) {
  const SystemCallGuard system_calls;
  if (is_on_spare_stack) return function(argument);
  const SparePages stack;
  if (stack.data() == nullptr) return function(argument);
  const SignalsBlocked blocked;
  is_on_spare_stack = true;
  kerntap_switch_stack(argument, function, stack.data() + SparePages::kSize);
  is_on_spare_stack = false;
}

}  // namespace kerntap::interpose
