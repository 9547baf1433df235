#include "collect/sampling/remote_memory.hpp"

#include <algorithm>
#include <cerrno>
#include <climits>

namespace kerntap::collect {
namespace {

iovec part_at(RemoteAddress address, std::size_t size) {
  return {reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr): never followed here
}

}  // namespace

bool RemoteMemory::read(RemoteAddress address, std::span<char> into) const {
  const iovec local{into.data(), into.size()};
  const iovec remote = part_at(address, into.size());
  return process_vm_readv(tid_, &local, 1, &remote, 1, 0) == std::ssize(into);
}

bool RemoteMemory::gather(std::span<const RemoteAddress> addresses, std::size_t size,
                          std::vector<char>& into) const {
  into.resize(addresses.size() * size);
  std::vector<iovec> remote;
  remote.reserve(addresses.size());
  for (const RemoteAddress address : addresses) remote.push_back(part_at(address, size));
  for (std::size_t first = 0; first < remote.size(); first += IOV_MAX) {
    const std::size_t count = std::min<std::size_t>(remote.size() - first, IOV_MAX);
    const iovec local{&into[first * size], count * size};
    if (process_vm_readv(tid_, &local, 1, &remote[first], count, 0) != static_cast<ssize_t>(local.iov_len))
      return false;
  }
  return true;
}

// Permission is checked before the address is.
int RemoteMemory::refusal() const { return value<char>(0) || errno == EFAULT || errno == ESRCH ? 0 : errno; }

const char* PageCopies::page(RemoteAddress address) {
  const auto known = std::ranges::find(addresses_, address);
  if (known != addresses_.end()) return pages_[known - addresses_.begin()].data();
  if (addresses_.size() == kMostPages) addresses_.clear();
  if (pages_.size() == addresses_.size()) pages_.emplace_back();
  auto& copy = pages_[addresses_.size()];
  if (!memory_.read(address, copy)) return nullptr;
  addresses_.push_back(address);
  return copy.data();
}

bool PageCopies::read(RemoteAddress address, std::span<char> into) {
  while (!into.empty()) {
    const std::size_t offset = address % kPageSize;
    const std::size_t size = std::min(into.size(), kPageSize - offset);
    const char* copy = page(address - offset);
    if (copy == nullptr) return false;
    std::copy_n(copy + offset, size, into.begin());
    into = into.subspan(size);
    address += size;
  }
  return true;
}

}  // namespace kerntap::collect
