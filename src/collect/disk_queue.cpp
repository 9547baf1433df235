#include "collect/disk_queue.hpp"

#include <sys/eventfd.h>

#include "support/error.hpp"

namespace kerntap::collect {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::milliseconds kUpkeepPeriod{500};
constexpr std::size_t kBytesPerItem = 256;

}  // namespace

DiskQueue::DiskQueue(Work upkeep)
    : upkeep_(std::move(upkeep)), has_replies_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!has_replies_) throw system_failure("cannot make an eventfd");
  try {
    thread_ = std::thread([this] { serve(); });
  } catch (const std::system_error& failure) {
    throw system_failure("cannot start a thread, perhaps for `ulimit -u` or `ulimit -v`",
                         failure.code().value());
  }
}

void DiskQueue::post(Work work, std::size_t bytes) {
  bytes_ += bytes + kBytesPerItem;
  const std::lock_guard lock(mutex_);
  items_.push_back({std::move(work), bytes + kBytesPerItem});
}

void DiskQueue::wake() {
  if (bytes_ != 0) has_items_.notify_one();
}

void DiskQueue::stop() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  has_items_.notify_one();
  thread_.join();
}

void DiskQueue::reply(Work work) {
  const std::lock_guard lock(mutex_);
  replies_.push_back(std::move(work));
  if (replies_.size() == 1) eventfd_write(has_replies_.get(), 1);
}

void DiskQueue::take_replies() {
  std::unique_lock lock(mutex_);
  if (replies_.empty()) return;
  eventfd_t count = 0;
  eventfd_read(has_replies_.get(), &count);
  const std::deque<Work> replies = std::exchange(replies_, {});
  lock.unlock();
  for (const Work& work : replies) work();
}

// File failures are values here, so what is thrown is lack of memory. It ends the collector from its main
// thread.
void DiskQueue::perform(const Work& work) {
  try {
    work();
  } catch (const std::exception&) {
    reply([failure = std::current_exception()] { std::rethrow_exception(failure); });
  }
}

void DiskQueue::serve() {
  for (auto upkeep_due = steady_clock::now() + kUpkeepPeriod;;) {
    std::unique_lock lock(mutex_);
    has_items_.wait_until(lock, upkeep_due, [this] { return !items_.empty() || is_stopping_; });
    if (items_.empty() && is_stopping_) return;
    Item item{};
    if (!items_.empty()) {
      item = std::move(items_.front());
      items_.pop_front();
    }
    lock.unlock();
    if (item.work) perform(item.work);
    bytes_ -= item.bytes;
    if (steady_clock::now() < upkeep_due) continue;
    perform(upkeep_);
    upkeep_due = steady_clock::now() + kUpkeepPeriod;
  }
}

}  // namespace kerntap::collect
