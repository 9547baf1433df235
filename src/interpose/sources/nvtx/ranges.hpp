// NVTX's ranges and marks, once their many spellings have been reduced to one.
#pragma once

#include <cstdint>
#include <string_view>

#include "interpose/core/source.hpp"
#include "interpose/sources/nvtx/strings.hpp"
#include "wire/records.hpp"

namespace kerntap::interpose::nvtx {

class RangeSource final : public Source {
 public:
  // The ranges that the thread pushed before the segment began.
  void introduce(ThreadState& thread) override;
};
inline constinit RangeSource source;

void push(const KeptText* domain, std::string_view name, wire::Bytes arguments);
void push(const char* name);
void pop(const KeptText* domain);
std::uint64_t start(std::string_view name, wire::Bytes arguments);
void end(std::uint64_t range);
void mark(std::string_view name, wire::Bytes arguments);

}  // namespace kerntap::interpose::nvtx
