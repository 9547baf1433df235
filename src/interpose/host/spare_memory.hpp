// A hook may run on a stack of a few KiB. What needs more borrows it, as a buffer or as a stack.
#pragma once

#include <cstddef>
#include <new>
#include <type_traits>

namespace kerntap::interpose {

// From a pool without locks, so a signal handler and a forked child can use it. Not cleared between uses.
class SparePages {
 public:
  static constexpr std::size_t kSize = std::size_t{1} << 20;

  SparePages();
  ~SparePages();
  SparePages(const SparePages&) = delete;
  SparePages& operator=(const SparePages&) = delete;

  // Null if memory has run out.
  [[nodiscard]] char* data() const { return pages_; }

 private:
  char* pages_;
};

// Stands in for a large local variable. False if memory has run out.
template <class Value>
class Borrowed {
 public:
  explicit operator bool() const { return value_ != nullptr; }
  Value& operator*() const { return *value_; }
  Value* operator->() const { return value_; }

 private:
  static_assert(sizeof(Value) <= SparePages::kSize && std::is_trivially_destructible_v<Value>);

  SparePages pages_;
  Value* value_ = pages_.data() != nullptr ? new (pages_.data()) Value : nullptr;
};

void call_on_spare_stack(void* argument, void (*function)(void*));

// For slow paths that call the loader, stdio, libunwind or CUPTI; never Python, which checks where its stack
// is. It keeps errno. Signals wait meanwhile, since a handler may assume that it is on the thread's own
// stack.
template <class Work>
auto on_spare_stack(Work work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    call_on_spare_stack(&work, [](void* erased) { (*static_cast<Work*>(erased))(); });
  } else {
    decltype(work()) result{};
    on_spare_stack([&] { result = work(); });
    return result;
  }
}

}  // namespace kerntap::interpose
