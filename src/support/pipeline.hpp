#pragma once

#include <array>
#include <condition_variable>
#include <exception>
#include <future>
#include <mutex>

namespace kerntap {

// Calls `fill(slot)` on another thread, a few slots ahead of `drain(slot)` on this one, until `fill` returns
// false. Slots are drained in order, and then filled again. If `fill` throws, its slot is still drained, and
// the exception is thrown here. Work that fits into one slot takes no thread.
template <class Slot, class Fill, class Drain>
void in_pipeline(Fill fill, Drain drain) {
  std::array<Slot, 4> slots;
  std::mutex mutex;
  std::condition_variable has_changed;
  std::size_t filled = 0;
  std::size_t drained = 0;
  bool is_over = false;
  std::exception_ptr failure;
  const auto announce = [&](auto change) {
    {
      const std::lock_guard lock(mutex);
      change();
    }
    has_changed.notify_one();
  };
  const auto fill_next = [&] {
    bool has_more = false;
    try {
      has_more = fill(slots[filled % slots.size()]);
    } catch (...) {
      failure = std::current_exception();
    }
    announce([&] {
      ++filled;
      is_over |= !has_more;
    });
    return has_more;
  };
  const auto await_room = [&] {
    std::unique_lock lock(mutex);
    has_changed.wait(lock, [&] { return is_over || filled - drained < slots.size(); });
    return !is_over;
  };

  std::future<void> filler;
  if (fill_next()) {
    filler = std::async([&] {
      while (await_room()) fill_next();
    });
  }
  // It is deferred where no thread can be started, as under `ulimit -u`.
  const bool is_alone =
      !filler.valid() || filler.wait_for(std::chrono::seconds(0)) == std::future_status::deferred;
  const auto await_slot = [&] {
    if (is_alone && !is_over && drained == filled) fill_next();
    std::unique_lock lock(mutex);
    has_changed.wait(lock, [&] { return is_over || drained < filled; });
    return drained < filled;
  };
  try {
    while (await_slot()) {
      drain(slots[drained % slots.size()]);
      announce([&] { ++drained; });
    }
  } catch (...) {
    announce([&] { is_over = true; });
    throw;
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kerntap
