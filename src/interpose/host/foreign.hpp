// Reaching into a library that the shim was not compiled against.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstring>

namespace kerntap::interpose {

template <class Pointer>
bool find_symbol(void* library, const char* name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(library, name));
  if (pointer == nullptr) dlerror();  // the program must not find our failure
  return pointer != nullptr;
}

template <class Value = const char*>
Value field(const void* object, std::ptrdiff_t offset) {
  Value value;
  std::memcpy(&value, static_cast<const char*>(object) + offset, sizeof(Value));
  return value;
}

}  // namespace kerntap::interpose
