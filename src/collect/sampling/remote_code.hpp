// The names and lines of another process's Python code objects.
#pragma once

#include <unordered_map>

#include "collect/sampling/remote_memory.hpp"
#include "collect/sampling/sighting.hpp"
#include "wire/area.hpp"
#include "wire/python_layout.hpp"

namespace kerntap::collect {

// A copy of wire::Interpreter, which the process could change.
struct PythonBuild {
  const wire::python::Layout& layout;
  std::uint32_t tid_in_pthread;
  RemoteAddress runtime, interpreter, code_type;
  std::uint32_t qualified_name, file, first_line, line_table;
};

class RemoteCode {
 public:
  // The line of the instruction at `offset` bytes. Nothing if the code has no such instruction.
  std::optional<std::uint32_t> line_at(std::int64_t offset);

  std::shared_ptr<const FunctionName> name;  // null for code of the interpreter's own, which is not shown

 private:
  friend class RemoteCodes;

  // A freed object's address is soon another's.
  struct Identity {
    RemoteAddress name = 0, file = 0, table = 0;
    int first_line = 0;
    std::uint64_t length = 0;

    bool operator==(const Identity&) const = default;
  };

  Identity identity_;
  bool has_plain_table_ = false;
  std::string table_;
  std::unordered_map<std::int64_t, std::uint32_t> lines_;
};

class RemoteCodes {
 public:
  explicit RemoteCodes(const PythonBuild& build) : build_(build) {}

  // `head` is the object up to its bytecode, as just read. Null if that is no code object. Valid until the
  // next call.
  RemoteCode* find(const RemoteMemory& memory, RemoteAddress address, wire::Bytes head);

 private:
  [[nodiscard]] RemoteCode::Identity identity_of(wire::Bytes head) const;
  [[nodiscard]] std::optional<RemoteCode> read_code(const RemoteMemory& memory,
                                                    const RemoteCode::Identity& identity) const;
  [[nodiscard]] std::optional<std::string> read_text(const RemoteMemory& memory, RemoteAddress text) const;

  PythonBuild build_;
  std::unordered_map<RemoteAddress, RemoteCode> known_;
  std::size_t size_ = 0;
};

}  // namespace kerntap::collect
