#include "collect/sampling/remote_unwinder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "collect/procfs.hpp"

namespace kerntap::collect {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kDeleted = " (deleted)";
constexpr std::string_view kVdso = "[vdso]";
// Listing a large process's mappings takes a millisecond, during which it cannot map or unmap.
constexpr std::int64_t kRelistAfterNs = 200 * wire::kMillisecond;
constexpr std::int64_t kRecheckAfterNs = 10 * wire::kMillisecond;
constexpr std::size_t kMostRules = 20'000;

std::string link_of(RemoteAddress begin, RemoteAddress end) {
  return fmt::format("map_files/{:x}-{:x}", begin, end);
}

// The rest of this namespace reads x86-64 code. No rule leads here on another processor.

// What the `sub $N, %rsp` near the start of `code` reserves. Large frames are reserved a page at a time.
std::uint64_t reserved_bytes(std::string_view code) {
  constexpr std::uint64_t kProbedPage = 4096;
  std::uint64_t total = 0;
  for (; code.size() >= 7; code.remove_prefix(1)) {
    if (code.starts_with("\x48\x83\xc4\x80"sv)) return total + 128;  // add $-128 is shorter
    if (code.starts_with("\x48\x83\xec"sv)) return total + static_cast<unsigned char>(code[3]);
    if (!code.starts_with("\x48\x81\xec"sv)) continue;
    const auto size = field_of<std::uint32_t>(code, 3);
    total += size;
    if (size != kProbedPage) break;
  }
  return total;
}

bool follows_call(const RemoteMemory& memory, RemoteAddress address) {
  std::array<char, 7> before{};
  if (!memory.read(address - before.size(), before)) return false;
  const auto is_indirect = [&](std::size_t length) {
    return before.end()[-length] == '\xff' && (before.end()[1 - length] & 0x38) == 0x10;
  };
  return before[2] == '\xe8' || std::ranges::any_of(std::array{2, 3, 4, 6, 7}, is_indirect);
}

// The kernel tells only the stack pointer of a blocked thread. Unless an inner function has saved the frame
// pointer, it follows from the size of the function's frame, which is believed only if a return address lies
// there.
std::optional<RemoteAddress> find_frame_pointer(const RemoteMemory& memory, const CallerRule& rule,
                                                std::uint64_t bias, RemoteAddress stack_pointer) {
  std::array<char, 96> code{};
  if (rule.set_up_at == 0 || !memory.read(rule.set_up_at + bias, code)) return std::nullopt;
  const RemoteAddress guess = stack_pointer + rule.pushed_bytes + reserved_bytes({code.data(), code.size()});
  const auto return_address = memory.value(guess + rule.frame_address + rule.return_address);
  return return_address && follows_call(memory, *return_address) ? std::optional(guess) : std::nullopt;
}

}  // namespace

void RemoteUnwinder::read_mappings() {
  mappings_ns_ = now_ns_;
  open_tables_.clear();
  Mappings listed;
  std::istringstream lines(read_process_file(pid_, "maps"));
  for (std::string line; std::getline(lines, line);) {
    if (line.find("xp ") == std::string::npos) continue;
    std::istringstream words(line);
    Mapping mapping{.line = line, .checked_ns = now_ns_};
    RemoteAddress end = 0;
    char dash = 0;
    std::string permissions, device, inode;
    words >> std::hex >> mapping.begin >> dash >> end >> permissions >> mapping.offset >> device >> inode;
    std::getline(words >> std::ws, mapping.path);
    if (!permissions.ends_with("xp")) continue;
    const auto known = mappings_.find(end);
    listed[end] = std::move(known != mappings_.end() && known->second.line == line ? known->second : mapping);
    listed[end].checked_ns = now_ns_;
  }
  mappings_ = std::move(listed);
}

// Another library may have been loaded at the same address.
RemoteUnwinder::Mappings::value_type* RemoteUnwinder::mapping_at(RemoteAddress address) {
  const auto find = [&] {
    const auto found = mappings_.upper_bound(address);
    return found != mappings_.end() && found->second.begin <= address ? &*found : nullptr;
  };
  if (auto* entry = find()) {
    Mapping& mapping = entry->second;
    if (now_ns_ - mapping.checked_ns < kRecheckAfterNs || !mapping.path.starts_with('/')) return entry;
    if (read_process_link(pid_, link_of(mapping.begin, entry->first)) == mapping.path) {
      mapping.checked_ns = now_ns_;
      return entry;
    }
  } else if (now_ns_ - mappings_ns_ < kRelistAfterNs) {
    return nullptr;
  }
  read_mappings();
  return find();
}

CallFrameTable* RemoteUnwinder::table_of(const Mappings::value_type& entry) {
  const auto& [end, mapping] = entry;
  const auto [place, is_new] = open_tables_.try_emplace(end);
  std::unique_ptr<CallFrameTable>& table = place->second;
  if (!is_new) return table.get();
  if (mapping.path == kVdso) {
    table = CallFrameTable::open_vdso(end - mapping.begin);
  } else if (mapping.path.ends_with(kDeleted)) {
    const bool is_program = mapping.path == read_process_link(pid_, "exe");
    table = CallFrameTable::open(process_path(pid_, is_program ? "exe" : link_of(mapping.begin, end)));
  } else if (mapping.path.starts_with('/')) {
    table = CallFrameTable::open(mapping.path);
  }
  return table.get();
}

void RemoteUnwinder::describe(Mappings::value_type& entry) {
  Mapping& mapping = entry.second;
  if (std::exchange(mapping.is_described, true)) return;
  const CallFrameTable* table = table_of(entry);
  const auto address = table != nullptr ? table->address_of(mapping.offset) : std::nullopt;
  if (!address) return;
  mapping.bias = mapping.begin - *address;
  std::string_view path = mapping.path;
  if (path.ends_with(kDeleted)) path.remove_suffix(kDeleted.size());
  const std::string build_id = table->build_id();
  mapping.module =
      std::make_shared<const std::string>(static_cast<char>(build_id.size()) + build_id + std::string(path));
}

const CallerRule* RemoteUnwinder::rule_at(Mappings::value_type& entry, RemoteAddress address) {
  Mapping& mapping = entry.second;
  if (!mapping.module) return nullptr;
  address -= mapping.bias;
  if (const auto known = mapping.rules.upper_bound(address);
      known != mapping.rules.end() && known->second.begin <= address)
    return &known->second;
  CallFrameTable* table = table_of(entry);
  if (table == nullptr) return nullptr;
  if (++rule_count_ > kMostRules) {
    for (auto& [end, other] : mappings_) other.rules.clear();
    rule_count_ = 0;
  }
  const CallerRule rule = table->rule_at(address);
  return &(mapping.rules[rule.end] = rule);
}

std::vector<SeenNativeFrame> RemoteUnwinder::unwind(const RemoteMemory& memory, ThreadRegisters registers,
                                                    const ReadStack& read_stack) {
  now_ns_ = wire::clock_ns();
  const auto word_at = [&](RemoteAddress address) {
    std::array<char, sizeof address> bytes{};
    return read_stack(address, bytes) ? std::optional(wire::load<RemoteAddress>(bytes)) : std::nullopt;
  };
  std::vector<SeenNativeFrame> frames;
  // Frames hold return addresses, which lie just after the instruction that is meant.
  for (RemoteAddress after = registers.program_counter + 1; frames.size() < wire::kMaxStackDepth;) {
    auto* entry = mapping_at(after - 1);
    if (entry == nullptr) break;
    describe(*entry);
    const Mapping& mapping = entry->second;
    frames.push_back({mapping.module, after - mapping.bias});
    const CallerRule* rule = rule_at(*entry, after - 1);
    if (rule == nullptr || !rule->has_caller) break;

    if (rule->from_frame_pointer && !registers.frame_pointer)
      registers.frame_pointer = find_frame_pointer(memory, *rule, mapping.bias, registers.stack_pointer);
    const auto base = rule->from_frame_pointer ? registers.frame_pointer : registers.stack_pointer;
    if (!base) break;
    const RemoteAddress frame_address = *base + rule->frame_address;
    const auto return_address = word_at(frame_address + rule->return_address);
    if (!return_address || frame_address <= registers.stack_pointer) break;
    // In an epilogue, a register that has been popped may still be listed as saved.
    if (const RemoteAddress slot = frame_address + rule->saved_frame_pointer.value_or(0);
        rule->saved_frame_pointer && slot >= registers.stack_pointer)
      registers.frame_pointer = word_at(slot);
    registers.stack_pointer = frame_address;
    after = *return_address;
  }
  open_tables_.clear();
  return frames;
}

}  // namespace kerntap::collect
