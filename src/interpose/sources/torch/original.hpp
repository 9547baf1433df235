#pragma once

#include <atomic>

namespace kerntap::interpose::torch {

// Python loads PyTorch's libraries privately, out of RTLD_NEXT's reach. Null if there is no definition.
void* find_original(const char* symbol, const char* library_name, const void* caller);

// PyTorch's own definition of a function that the shim stands in front of.
template <class Function>
class Original {
 public:
  constexpr Original(const char* symbol, const char* library_name)
      : symbol_(symbol), library_name_(library_name) {}

  Function* get(const void* caller) {
    void* address = address_.load(std::memory_order_acquire);
    if (address == nullptr) [[unlikely]] {
      address_ = address = find_original(symbol_, library_name_, caller);
    }
    return reinterpret_cast<Function*>(address);
  }

 private:
  const char* symbol_;
  const char* library_name_;
  std::atomic<void*> address_{nullptr};
};

}  // namespace kerntap::interpose::torch
