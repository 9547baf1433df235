// Reaching into a library that the shim was not compiled against.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstring>

#include "interpose/host/spare_memory.hpp"

namespace kerntap::interpose {

template <class Pointer>
bool find_symbol(void* library, const char* name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(on_spare_stack([&] {
    void* found = dlsym(library, name);
    if (found == nullptr) dlerror();  // the program must not find our failure
    return found;
  }));
  return pointer != nullptr;
}

template <class Value = const char*>
Value field(const void* object, std::ptrdiff_t offset) {
  Value value;
  std::memcpy(&value, static_cast<const char*>(object) + offset, sizeof(Value));
  return value;
}

}  // namespace kerntap::interpose
