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
    if ((offset -= static_cast<unsigned char>(table[0])) < 0) return line;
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
    if ((offset -= ((first & 7) + 1) * kInstructionSize) < 0) return line;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::uint32_t> RemoteCode::line_at(std::int64_t offset) {
  if (offset < 0 || offset % kInstructionSize != 0) return std::nullopt;
  if (const auto known = lines_.find(offset); known != lines_.end()) return known->second;
  const auto line = (has_plain_table_ ? line_in_pairs : line_in_locations)(table_, first_line_, offset);
  if (!line) return std::nullopt;
  return lines_[offset] = static_cast<std::uint32_t>(*line > 0 && *line <= INT_MAX ? *line : first_line_);
}

std::optional<std::string> RemoteCodes::read_text(const RemoteMemory& memory, RemoteAddress text) const {
  constexpr unsigned kCompact = 0x20, kAscii = 0x40;
  std::array<char, kFlagsOfText + 1> head{};
  if (!memory.read(text, head)) return std::nullopt;
  const unsigned flags = field_of<unsigned char>(head, kFlagsOfText);
  const std::size_t width = flags >> 2U & 7U;
  if (width != 1 && width != 2 && width != 4) return std::nullopt;
  if ((flags & kCompact) == 0) return "?";  // a subclass of str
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

RemoteCode* RemoteCodes::find(const RemoteMemory& memory, RemoteAddress address, wire::Bytes head) {
  if (field_of(head, kTypeOfObject) != build_.code_type) return nullptr;
  const RemoteAddress name = field_of(head, build_.qualified_name);
  const RemoteAddress file = field_of(head, build_.file);
  const RemoteAddress table = field_of(head, build_.line_table);
  const int first_line = field_of<int>(head, build_.first_line);
  const std::array<std::uint64_t, 5> identity{name, file, table, static_cast<std::uint64_t>(first_line),
                                              field_of(head, kLengthOfObject)};
  if (const auto known = known_.find(address); known != known_.end() && known->second.identity_ == identity)
    return &known->second;

  RemoteCode code;
  code.identity_ = identity;
  code.has_plain_table_ = build_.layout.minor_version == 10;
  code.first_line_ = first_line;
  // From 3.13 on, a frame with no source lies under a call to __init__.
  if (first_line != 0 || name != file) {
    const auto function = read_text(memory, name);
    const auto path = read_text(memory, file);
    const std::uint64_t table_size = memory.value(table + kLengthOfObject).value_or(kLongestTable);
    if (!function || !path || table_size >= kLongestTable) return nullptr;
    code.table_.resize(table_size);
    if (!memory.read(table + kDataOfBytes, code.table_)) return nullptr;
    code.name = std::make_shared<const FunctionName>(FunctionName{*function, *path});
  }
  // It may have been freed meanwhile, and its parts with it.
  std::vector<char> again(head.size());
  if (!memory.read(address, again) || field_of<std::uint32_t>(again, 0) == 0 ||
      field_of(again, build_.qualified_name) != name || field_of(again, build_.line_table) != table)
    return nullptr;

  if (size_ > kMostBytes) {
    known_.clear();
    size_ = 0;
  }
  size_ += kBytesPerCode + std::min(code.table_.size(), kMostBytes / 8);
  return &(known_[address] = std::move(code));
}

}  // namespace kerntap::collect
