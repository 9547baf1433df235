// Text that NVTX hands over once and refers to later: domains, registered strings and category names.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace kerntap::interpose::nvtx {

// Lives as long as the process. Its address is the handle that the program gets.
struct KeptText {
  const KeptText* next;
  std::uint64_t key;
  std::string_view text;
};

// The same text gives the same handle. Null if memory has run out.
const KeptText* keep(std::string_view text);

void name_category(const KeptText* domain, std::uint32_t category, std::string_view name);
const KeptText* category_name(const KeptText* domain, std::uint32_t category);

// UTF-8 for NVTX's wide strings, whatever the program's locale.
class Narrowed {
 public:
  explicit Narrowed(const wchar_t* wide);
  [[nodiscard]] std::string_view text() const { return {bytes_.data(), size_}; }

 private:
  std::array<char, 4096> bytes_;
  std::size_t size_ = 0;
};

}  // namespace kerntap::interpose::nvtx
