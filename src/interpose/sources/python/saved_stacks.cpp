#include "interpose/sources/python/saved_stacks.hpp"

#include <mutex>

#include "interpose/sources/python/python_stack.hpp"

namespace kerntap::interpose::python {
namespace {

struct Claim {
  const void* work = nullptr;
  Kept stack;
};

struct State {
  std::mutex mutex;
  std::array<Claim, 16384> claims{};
};
constinit Undestroyed<State> saved;

Claim& claim_of(const void* work) {
  return saved->claims[mix(0, reinterpret_cast<std::uintptr_t>(work)) % saved->claims.size()];
}

}  // namespace

void save_stack(const void* work) {
  Kept stack = keep_stack();
  const std::lock_guard lock(saved->mutex);
  claim_of(work) = {work, std::move(stack)};
}

void forget_stack(const void* work) {
  const std::lock_guard lock(saved->mutex);
  if (claim_of(work).work == work) claim_of(work) = {};
}

Kept recall_stack(const void* work) {
  const std::lock_guard lock(saved->mutex);
  const Claim& claim = claim_of(work);
  return claim.work == work ? claim.stack : Kept();
}

void abandon_saved_stacks() { saved.abandon(); }

}  // namespace kerntap::interpose::python
