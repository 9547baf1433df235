// Text that NVTX hands over once and refers to later: domains, registered strings and category names.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>

#include "interpose/host/spare_memory.hpp"

namespace kerntap::interpose::nvtx {

// Lives as long as the process. Its address is the handle that the program gets.
struct KeptText {
  mutable std::array<std::atomic<const KeptText*>, 2> children;
  std::uint32_t key;
  std::uint32_t size;

  [[nodiscard]] std::string_view text() const { return {reinterpret_cast<const char*>(this + 1), size}; }
};

// The same text gives the same handle. Null if memory has run out.
const KeptText* keep(std::string_view text);

void name_category(const KeptText* domain, std::uint32_t category, std::string_view name);
const KeptText* category_name(const KeptText* domain, std::uint32_t category);

// UTF-8 for NVTX's wide strings, whatever the program's locale.
class Narrowed {
 public:
  explicit Narrowed(const wchar_t* wide);
  [[nodiscard]] std::string_view text() const { return {bytes_, size_}; }

 private:
  std::array<char, 256> short_text_;
  std::optional<SparePages> long_text_;
  char* bytes_ = short_text_.data();
  std::size_t size_ = 0;
};

}  // namespace kerntap::interpose::nvtx
