// The live blocks by address. It grows with them, outside the program's heap.
#pragma once

#include <span>

#include "interpose/sources/memory/block_origins.hpp"
#include "interpose/sources/memory/live_blocks.hpp"

namespace kerntap::interpose::memory {

struct Block {
  std::uintptr_t address;  // 0: a free slot
  std::uint64_t size;
  Origin* origin;
  Pool pool;
};

class BlockTable {
 public:
  // PyTorch's first block in a part of its cache has the address of that part.
  Block* find(std::uintptr_t address, bool is_pytorchs) {
    if (slots_.empty()) return nullptr;
    for (std::size_t slot = home_of(address); slots_[slot].address != 0; slot = after(slot)) {
      Block& block = slots_[slot];
      if (block.address == address && block.pool.is_pytorchs() == is_pytorchs) return &block;
    }
    return nullptr;
  }

  // False if memory has run out.
  bool add(const Block& block) {
    if (2 * count_ >= slots_.size() && !grow()) return false;
    place(block);
    ++count_;
    return true;
  }

  // Later blocks move up, so that no search ends early at the gap.
  void erase(Block& block) {
    std::size_t gap = &block - slots_.data();
    for (std::size_t slot = after(gap); slots_[slot].address != 0; slot = after(slot)) {
      if (distance(home_of(slots_[slot].address), slot) < distance(gap, slot)) continue;
      slots_[gap] = slots_[slot];
      gap = slot;
    }
    slots_[gap].address = 0;
    --count_;
  }

  // Free ones too.
  [[nodiscard]] std::span<Block> slots() const { return slots_; }

 private:
  [[nodiscard]] std::size_t home_of(std::uintptr_t address) const {
    return mix(0, address) & (slots_.size() - 1);
  }
  [[nodiscard]] std::size_t after(std::size_t slot) const { return (slot + 1) & (slots_.size() - 1); }
  [[nodiscard]] std::size_t distance(std::size_t from, std::size_t to) const {
    return (to - from) & (slots_.size() - 1);
  }

  void place(const Block& block) {
    std::size_t slot = home_of(block.address);
    while (slots_[slot].address != 0) slot = after(slot);
    slots_[slot] = block;
  }

  [[gnu::noinline]] bool grow() {
    const SystemCallGuard system_calls;
    const std::size_t size = slots_.empty() ? 1024 : 2 * slots_.size();
    auto* pages = static_cast<Block*>(map_pages(size * sizeof(Block)));
    if (pages == nullptr) return false;
    const std::span<Block> old = std::exchange(slots_, {pages, size});
    for (const Block& block : old) {
      if (block.address != 0) place(block);
    }
    if (!old.empty()) munmap(old.data(), old.size_bytes());
    return true;
  }

  std::span<Block> slots_;
  std::size_t count_ = 0;
};

}  // namespace kerntap::interpose::memory
