// All of kerntap's processor-specific code.
#pragma once

#include <ucontext.h>

#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace kerntap::processor {

// libunwind's names and numbers. With no prefix, stacks are never recognised, and are always unwound.
struct UnwindNames {
  const char* prefix = nullptr;
  int frame_pointer = 0;
  int stack_pointer = 0;
  int return_address = 0;
  const char* getcontext = nullptr;
};

struct Registers {
  std::uintptr_t program_counter;
  std::uintptr_t stack_pointer;
  std::uintptr_t frame_pointer;
  std::uintptr_t others;
};

#if defined(__x86_64__)

inline std::uint64_t read_counter() { return __builtin_ia32_rdtsc(); }

inline void prefetch_for_writing(const char* address) { asm("prefetchw %a0" : : "p"(address)); }

inline bool counter_is_invariant() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(0x80000007, &eax, &ebx, &ecx, &edx) != 0 && (edx & (1U << 8)) != 0;
}

constexpr UnwindNames kUnwindNames{"_ULx86_64_", 6, 7, 16, "_Ux86_64_getcontext"};

inline void fill(ucontext_t& context, const Registers& registers) {
  auto& slots = context.uc_mcontext.gregs;
  for (greg_t& slot : slots) slot = static_cast<greg_t>(registers.others);
  slots[REG_RIP] = static_cast<greg_t>(registers.program_counter);
  slots[REG_RSP] = static_cast<greg_t>(registers.stack_pointer);
  slots[REG_RBP] = static_cast<greg_t>(registers.frame_pointer);
}

#elif defined(__aarch64__)

inline std::uint64_t read_counter() {
  std::uint64_t ticks = 0;
  asm volatile("mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
}

inline void prefetch_for_writing(const char* address) { __builtin_prefetch(address, 1); }

inline bool counter_is_invariant() { return true; }

// Return addresses may be signed here, so a stack's words do not equal its frames.
constexpr UnwindNames kUnwindNames{};
inline void fill(ucontext_t& /*context*/, const Registers& /*registers*/) {}

#else
#error "kerntap supports x86-64 and aarch64"
#endif

}  // namespace kerntap::processor
