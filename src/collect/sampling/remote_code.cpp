#include "collect/sampling/remote_code.hpp"

#include <algorithm>
#include <climits>

#include "wire/utf8.hpp"

namespace kerntap::collect {
namespace {

using namespace wire::python;

constexpr std::size_t kMostBytes = std::size_t{2} << 20;
constexpr std::size_t kBytesPerCode = 512;
constexpr std::uint64_t kLongestTable = std::uint64_t{16} << 20;
constexpr std::int64_t kInstructionSize = 2;

// CPython 3.10's Objects/lnotab_notes.txt: pairs of a length in bytes and a change of line.
std::optional<std::int64_t> line_in_pairs(std::string_view table, std::int64_t line, std::int64_t offset) {
  constexpr signed char kNoLine = -128;
  for (; table.size() >= 2; table.remove_prefix(2)) {
    const auto change = static_cast<signed char>(table[1]);
    if (change != kNoLine) line += change;
    offset -= static_cast<unsigned char>(table[0]);
    if (offset < 0) return line;
  }
  return std::nullopt;
}

// Six bits at a time, the lowest first, and then the sign is the lowest bit.
std::int64_t signed_number(std::string_view bytes) {
  std::int64_t number = 0;
  for (std::size_t index = 0; index < std::min<std::size_t>(bytes.size(), 6); ++index) {
    number |= std::int64_t{bytes[index] & 63} << 6 * index;
    if ((bytes[index] & 64) == 0) break;
  }
  return (number & 1) != 0 ? -(number >> 1) : number >> 1;
}

// The locations table of 3.11 and later. Only an entry's first byte has its top bit set, and it holds the
// entry's form and how many instructions it covers.
std::optional<std::int64_t> line_in_locations(std::string_view table, std::int64_t line,
                                              std::int64_t offset) {
  constexpr unsigned kOnSameLine = 10, kWithoutColumns = 13, kLong = 14;
  for (std::size_t index = 0; index < table.size(); ++index) {
    const auto first = static_cast<unsigned char>(table[index]);
    if (first < 128) continue;
    const unsigned form = first >> 3U & 15U;
    if (form == kWithoutColumns || form == kLong) line += signed_number(table.substr(index + 1));
    if (form >= kOnSameLine && form < kWithoutColumns) line += form - kOnSameLine;
    offset -= ((first & 7) + 1) * kInstructionSize;
    if (offset < 0) return line;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::uint32_t> RemoteCode::line_at(std::int64_t offset) {
  if (offset < 0 || offset % kInstructionSize != 0) return std::nullopt;
  if (const auto known = lines_.find(offset); known != lines_.end()) return known->second;
  const auto line =
      (has_plain_table_ ? line_in_pairs : line_in_locations)(table_, identity_.first_line, offset);
  if (!line) return std::nullopt;
  return lines_[offset] =
             static_cast<std::uint32_t>(*line > 0 && *line <= INT_MAX ? *line : identity_.first_line);
}

std::optional<std::string> RemoteCodes::read_text(const RemoteMemory& memory, RemoteAddress text) const {
  constexpr unsigned kCompact = 0x20, kAscii = 0x40;
  std::array<char, kFlagsOfText + 1> head{};
  if (!memory.read(text, head)) return std::nullopt;
  const unsigned flags = field_of<unsigned char>(head, kFlagsOfText);
  const std::size_t width = flags >> 2U & 7U;
  // Only a subclass of str is not compact.
  if ((flags & kCompact) == 0 || (width != 1 && width != 2 && width != 4)) return std::nullopt;
  std::string raw(std::min<std::uint64_t>(field_of(head, kLengthOfObject), PATH_MAX) * width, '\0');
  const Layout& layout = build_.layout;
  if (!memory.read(text + ((flags & kAscii) != 0 ? layout.ascii_size : layout.unicode_size), raw))
    return std::nullopt;
  if ((flags & kAscii) != 0) return raw;

  std::string utf8;
  for (std::size_t at = 0; at < raw.size(); at += width) {
    const auto point = wire::load<char32_t>(wire::Bytes(raw).subspan(at, width));
    std::array<char, wire::kLongestUtf8> bytes{static_cast<char>(point)};
    // U+DC80 to U+DCFF stand for the bytes of a file name that is not UTF-8.
    utf8.append(bytes.data(),
                point >= 0xdc80 && point <= 0xdcff ? 1 : wire::encode_utf8(point, bytes.data()));
  }
  return utf8;
}

RemoteCode::Identity RemoteCodes::identity_of(wire::Bytes head) const {
  return {field_of(head, build_.qualified_name), field_of(head, build_.file),
          field_of(head, build_.line_table), field_of<int>(head, build_.first_line),
          field_of(head, kLengthOfObject)};
}

std::optional<RemoteCode> RemoteCodes::read_code(const RemoteMemory& memory,
                                                 const RemoteCode::Identity& identity) const {
  RemoteCode code;
  code.identity_ = identity;
  code.has_plain_table_ = build_.layout.minor_version == 10;
  // From 3.13 on, a frame with no source lies under a call to __init__.
  if (identity.first_line == 0 && identity.name == identity.file) return code;
  const auto function = read_text(memory, identity.name);
  const auto path = read_text(memory, identity.file);
  const std::uint64_t table_size = memory.value(identity.table + kLengthOfObject).value_or(kLongestTable);
  if (!function || !path || table_size >= kLongestTable) return std::nullopt;
  code.table_.resize(table_size);
  if (!memory.read(identity.table + kDataOfBytes, code.table_)) return std::nullopt;
  code.name = std::make_shared<const FunctionName>(FunctionName{*function, *path});
  return code;
}

RemoteCode* RemoteCodes::find(const RemoteMemory& memory, RemoteAddress address, wire::Bytes head) {
  if (field_of(head, kTypeOfObject) != build_.code_type) return nullptr;
  const RemoteCode::Identity identity = identity_of(head);
  if (const auto known = known_.find(address); known != known_.end() && known->second.identity_ == identity)
    return &known->second;

  // It may be freed meanwhile, and its parts with it. So they are read twice, and it must be alive in
  // between.
  std::optional<RemoteCode> code = read_code(memory, identity);
  std::vector<char> head_again(head.size());
  if (!code || !memory.read(address, head_again) || field_of<std::uint32_t>(head_again, 0) == 0 ||
      identity_of(head_again) != identity)
    return nullptr;
  const std::optional<RemoteCode> again = read_code(memory, identity);
  if (!again || again->table_ != code->table_ || (code->name && *again->name != *code->name)) return nullptr;

  if (size_ > kMostBytes) {
    known_.clear();
    size_ = 0;
  }
  size_ += kBytesPerCode + std::min(code->table_.size(), kMostBytes / 8);
  return &(known_[address] = std::move(*code));
}

}  // namespace kerntap::collect
