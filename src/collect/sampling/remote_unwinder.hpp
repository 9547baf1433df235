// Walks a native stack of another process. Where it cannot be sure of a caller, the stack ends.
#pragma once

#include <functional>
#include <map>

#include "collect/sampling/call_frame_table.hpp"
#include "collect/sampling/cpu_clock.hpp"
#include "collect/sampling/sighting.hpp"

namespace kerntap::collect {

class RemoteUnwinder {
 public:
  using ReadStack = std::function<bool(RemoteAddress, std::span<char>)>;

  explicit RemoteUnwinder(int pid) : pid_(pid) {}

  std::vector<SeenNativeFrame> unwind(const RemoteMemory& memory, ThreadRegisters registers,
                                      const ReadStack& read_stack);

 private:
  struct Mapping {
    std::string line;  // of /proc/PID/maps
    RemoteAddress begin = 0;
    std::uint64_t offset = 0;
    std::string path{};
    std::int64_t checked_ns = 0;
    // Known once its file has been opened.
    bool is_described = false;
    std::uint64_t bias = 0;
    std::shared_ptr<const std::string> module{};
    std::map<std::uint64_t, CallerRule> rules{};  // by their end
  };
  using Mappings = std::map<RemoteAddress, Mapping>;  // by their end

  void read_mappings();
  Mappings::value_type* mapping_at(RemoteAddress address);
  CallFrameTable* table_of(const Mappings::value_type& entry);
  void describe(Mappings::value_type& entry);
  const CallerRule* rule_at(Mappings::value_type& entry, RemoteAddress address);

  int pid_;
  Mappings mappings_;
  std::int64_t now_ns_ = 0;
  std::int64_t mappings_ns_ = 0;
  std::size_t rule_count_ = 0;
  std::map<RemoteAddress, std::unique_ptr<CallFrameTable>> open_tables_;  // during one walk
};

}  // namespace kerntap::collect
