#include "interpose/sources/python/frames.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "interpose/writer/hash.hpp"
#include "wire/utf8.hpp"

namespace kerntap::interpose::python {
namespace {

using wire::python::kFirstShimOwner;
using wire::python::kReferenceTags;

// In a type object, and as PyType_GetSlot numbers them.
constexpr int kBasicSizeOffset = 32;
constexpr int kMembersSlot = 72;
constexpr int kCellContent = 16;

struct CodeOffsets {
  ssize_t name, qualified_name, file, first_line, argument_count;
} code_offsets;

// The code type describes its own attributes.
ssize_t offset_of(std::string_view attribute) {
  struct Member {
    const char* name;
    int type;
    ssize_t offset;
    int flags;
    const char* documentation;
  };
  const auto* member = static_cast<const Member*>(api.PyType_GetSlot(api.PyCode_Type, kMembersSlot));
  for (; member != nullptr && member->name != nullptr; ++member) {
    if (member->name == attribute) return member->offset;
  }
  return kAbsent;
}

// A bit for each remembered code object. A collision costs only a needless new generation.
std::array<std::atomic<std::uint64_t>, 16384> remembered;

std::pair<std::atomic<std::uint64_t>&, std::uint64_t> bit_of(const Object* code) {
  const std::uint64_t hash = mix(0, reinterpret_cast<std::uintptr_t>(code));
  return {remembered[hash / 64 % remembered.size()], std::uint64_t{1} << hash % 64};
}

// Decoding a line reads its function's table from the start, and new stacks mostly repeat old frames. A slot
// holds a line under the high bits of its key.
std::array<std::atomic<std::uint64_t>, 8192> known_lines;
constexpr std::uint64_t kLineMask = (1 << 20) - 1;

void (*free_code)(Object*) = nullptr;

void forget_and_free_code(Object* code) {
  if (const auto [word, bit] = bit_of(code); (word.load(std::memory_order_relaxed) & bit) != 0) {
    code_generation.fetch_add(1);
  }
  free_code(code);
}

// Code watchers would do this, but they came with 3.12 and registering one needs the GIL.
bool watch_for_freed_code() {
  return replace_slot(api.PyCode_Type, kDeallocate, forget_and_free_code, free_code);
}

// 3.10 moves an argument that an inner function uses to a cell, and the cells follow the other variables.
long place_of_argument(const Object* code_object, int position) {
  const Ref code = Ref::borrow(const_cast<Object*>(code_object));
  const Ref cells = code.attribute("co_cellvars");
  const Ref variables = code.attribute("co_varnames");
  if (!cells || !variables) return position;
  const Ref name = Ref::borrow(api.PyTuple_GetItem(variables.get(), position));
  for (long index = 0; const Ref cell = Ref::borrow(api.PyTuple_GetItem(cells.get(), index)); ++index) {
    if (cell.text() == name.text()) return code.attribute("co_nlocals").integer() + index;
  }
  return position;
}

// glibc's record of a thread is larger than what is searched here. 0 if the id is not in it.
std::uint32_t find_tid_in_pthread() {
  const auto* thread = reinterpret_cast<const char*>(pthread_self());  // NOLINT(performance-no-int-to-ptr)
  const long tid = syscall(SYS_gettid);
#if defined(__x86_64__)
  constexpr std::uint32_t kHeaderSize = 704;
#else
  constexpr std::uint32_t kHeaderSize = 192;
#endif
  for (std::uint32_t offset = kHeaderSize; offset < kHeaderSize + 256; offset += sizeof(pid_t)) {
    if (field<pid_t>(thread, offset) == tid) return offset;
  }
  return 0;
}

}  // namespace

void describe_interpreter(wire::Interpreter& described) {
  if (described.minor_version.load() != 0) return;
  described.tid_in_pthread = find_tid_in_pthread();
  described.runtime = reinterpret_cast<std::uintptr_t>(api._PyRuntime);
  described.state = reinterpret_cast<std::uintptr_t>(api.PyInterpreterState_Main());
  described.code_type = reinterpret_cast<std::uintptr_t>(api.PyCode_Type);
  described.qualified_name = code_offsets.qualified_name;
  described.file = code_offsets.file;
  described.first_line = code_offsets.first_line;
  described.line_table = offset_of("co_linetable");
  described.minor_version.store(layout.minor_version);
}

bool learn_layout() {
  const char* version = api.Py_GetVersion();
  if (!std::string_view(version).starts_with("3.")) return false;
  const long minor_version = std::strtol(version + 2, nullptr, 10);
  for (const Layout& candidate : wire::python::kLayouts) {
    // Builds with a larger object header, free-threaded or tracing references, fail the second test.
    if (candidate.minor_version != minor_version ||
        field<ssize_t>(api.PyCode_Type, kBasicSizeOffset) != candidate.code_size) {
      continue;
    }
    layout = candidate;
    code_offsets = {offset_of("co_name"), offset_of(minor_version > 10 ? "co_qualname" : "co_name"),
                    offset_of("co_filename"), offset_of("co_firstlineno"), offset_of("co_argcount")};
    const auto [name, qualified_name, file, first_line, argument_count] = code_offsets;
    return name > 0 && qualified_name > 0 && file > 0 && first_line > 0 && argument_count > 0 &&
           watch_for_freed_code();
  }
  return false;
}

bool Code::is_valid() const {
  const auto is_text = [](const Object* object) {
    return type_of(object) == api.PyUnicode_Type ||
           api.PyType_IsSubtype(type_of(object), api.PyUnicode_Type) != 0;
  };
  return object_ != nullptr && type_of(object_) == api.PyCode_Type && is_text(qualified_name()) &&
         is_text(file());
}

const Object* Code::name() const { return field<const Object*>(object_, code_offsets.name); }
const Object* Code::qualified_name() const {
  return field<const Object*>(object_, code_offsets.qualified_name);
}
const Object* Code::file() const { return field<const Object*>(object_, code_offsets.file); }
int Code::first_line() const { return field<int>(object_, code_offsets.first_line); }

void Code::remember() const {
  const auto [word, bit] = bit_of(object_);
  if ((word.load(std::memory_order_relaxed) & bit) == 0) word.fetch_or(bit);
}

bool Frame::is_shim() const {
  return layout.owner != kAbsent && field<char>(frame_, layout.owner) >= kFirstShimOwner;
}

bool Frame::is_entry() const {
  if (layout.is_entry != kAbsent) return field<bool>(frame_, layout.is_entry);
  return layout.owner == kAbsent || !previous() || previous().is_shim();
}

Code Frame::code() const {
  return Code(reinterpret_cast<const Object*>(field<std::uintptr_t>(frame_, layout.code) & ~kReferenceTags));
}

Object* Frame::argument(int position) const {
  if (field<int>(code().object(), code_offsets.argument_count) <= position) return nullptr;
  const long index = layout.minor_version == 10 ? place_of_argument(code().object(), position) : position;
  const auto reference = field<std::uintptr_t>(frame_, layout.variables + index * long{sizeof(void*)});
  auto* value = reinterpret_cast<Object*>(reference & ~kReferenceTags);  // NOLINT(performance-no-int-to-ptr)
  return value != nullptr && type_of(value) == api.PyCell_Type ? field<Object*>(value, kCellContent) : value;
}

int Frame::line() const {
  const std::uint64_t key = mix(code_generation.load(std::memory_order_relaxed), site());
  std::atomic<std::uint64_t>& slot = known_lines[key % known_lines.size()];
  const std::uint64_t known = slot.load(std::memory_order_relaxed);
  if ((known ^ key) <= kLineMask) return static_cast<int>(known & kLineMask);
  const int line = decode_line();
  if (static_cast<std::uint64_t>(line) <= kLineMask)
    slot.store((key & ~kLineMask) | line, std::memory_order_relaxed);
  return line;
}

int Frame::decode_line() const {
  const Object* object = code().object();
  const auto offset = layout.minor_version > 10 ? field(frame_, layout.position) -
                                                      reinterpret_cast<const char*>(object) - layout.code_size
                                                : field<int>(frame_, layout.position) * 2;
  const int line = api.PyCode_Addr2Line(object, static_cast<int>(offset));
  return line > 0 ? line : code().first_line();
}

std::string_view encode(const Object* text, std::span<char> buffer) {
  std::size_t size = 0;
  const ssize_t length = api.PyUnicode_GetLength(text);
  for (ssize_t index = 0; index < length && size + wire::kLongestUtf8 <= buffer.size(); ++index) {
    const char32_t point = api.PyUnicode_ReadChar(text, index);
    // U+DC80 to U+DCFF stand for the bytes of a file name that is not UTF-8.
    if (point >= 0xdc80 && point <= 0xdcff) {
      buffer[size++] = static_cast<char>(point);
    } else {
      size += wire::encode_utf8(point, &buffer[size]);
    }
  }
  return {buffer.data(), size};
}

}  // namespace kerntap::interpose::python
