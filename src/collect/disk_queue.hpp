// A thread that does the collector's file work in order, so that draining goes on while a write waits.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "support/descriptor.hpp"

namespace kerntap::collect {

class DiskQueue {
 public:
  using Work = std::function<void()>;
  // Past this, the collector leaves events in the processes' shared memory until there is room again.
  static constexpr std::size_t kMostBytes = std::size_t{192} << 20;

  // `upkeep` runs on the thread about twice a second. Throws Error.
  explicit DiskQueue(Work upkeep);
  ~DiskQueue() { stop(); }

  // For the collector's main thread. `bytes` is the memory that `work` holds. Work may wait for `wake`.
  void post(Work work, std::size_t bytes = 0);
  void wake();
  // Runs what the thread has handed back. `descriptor` is readable while there is some.
  void take_replies();
  [[nodiscard]] int descriptor() const { return has_replies_.get(); }
  // Finishes all work first.
  void stop();

  // For the disk thread.
  void reply(Work work);

  [[nodiscard]] bool is_full() const { return bytes_ >= kMostBytes; }

 private:
  struct Item {
    Work work;
    std::size_t bytes;
  };

  void serve();
  void perform(const Work& work);

  Work upkeep_;
  Descriptor has_replies_;
  std::atomic<std::size_t> bytes_ = 0;
  std::mutex mutex_;  // guards the next three
  std::deque<Item> items_;
  std::deque<Work> replies_;
  bool is_stopping_ = false;
  std::condition_variable has_items_;
  std::thread thread_;
};

}  // namespace kerntap::collect
