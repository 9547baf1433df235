// Reads another process's memory while it runs. Any of it may be gone or changing.
#pragma once

#include <sys/uio.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "wire/records.hpp"

namespace kerntap::collect {

using RemoteAddress = std::uint64_t;

class RemoteMemory {
 public:
  // Any living thread of the process will do.
  explicit RemoteMemory(int tid) : tid_(tid) {}

  // Each is false unless all was read.
  [[nodiscard]] bool read(RemoteAddress address, std::span<char> into) const;
  // Reads `size` bytes from each address, with as few system calls as possible.
  [[nodiscard]] bool gather(std::span<const RemoteAddress> addresses, std::size_t size,
                            std::vector<char>& into) const;

  template <class Value = RemoteAddress>
  [[nodiscard]] std::optional<Value> value(RemoteAddress address) const {
    std::array<char, sizeof(Value)> bytes{};
    return read(address, bytes) ? std::optional(wire::load<Value>(bytes)) : std::nullopt;
  }

  // The errno with which the system refuses such reads, or 0.
  [[nodiscard]] int refusal() const;

 private:
  int tid_;
};

// Copies each page once, so that neighbouring frames cost one system call and come from nearly one moment.
class PageCopies {
 public:
  void start_over(RemoteMemory memory) {
    memory_ = memory;
    addresses_.clear();
  }
  [[nodiscard]] bool read(RemoteAddress address, std::span<char> into);

 private:
  static constexpr std::size_t kPageSize = 4096;
  static constexpr std::size_t kMostPages = 16;

  const char* page(RemoteAddress address);

  RemoteMemory memory_{0};
  std::vector<RemoteAddress> addresses_;
  std::vector<std::array<char, kPageSize>> pages_;
};

template <class Value = RemoteAddress>
Value field_of(wire::Bytes object, std::size_t offset) {
  return wire::load<Value>(object.subspan(std::min(offset, object.size())));
}

}  // namespace kerntap::collect
