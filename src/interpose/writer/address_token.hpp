#pragma once

#include <cstdint>

#include "wire/records.hpp"

namespace kerntap::interpose {

// The token of a span that lasts as long as the object at `address`, so that its hook need store nothing.
// It differs from those of the thread's other open spans, and is even, which `new_token` never is.
inline wire::Token address_token(const void* address) {
  const auto token = static_cast<wire::Token>(reinterpret_cast<std::uintptr_t>(address) >> 1);
  return (token & ~wire::kSharedToken & ~1U) | 2U;
}

}  // namespace kerntap::interpose
