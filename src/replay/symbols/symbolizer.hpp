// Turns a module and an offset into functions, files and lines, with libdw.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace kerntap::replay {

inline constexpr const char* kSystemDebugRoot = "/usr/lib/debug";

struct Module {
  std::string path;
  std::string build_id;  // raw bytes; may be empty
};

struct Symbol {
  std::string function;  // demangled; empty if unknown
  std::string file;      // empty if unknown
  std::uint32_t line = 0;
  bool is_transparent = false;  // inlined and marked `artificial`: its work belongs to its caller's line
};

// Keeps what it has read, so later cycles reuse it. Holds no descriptor and never uses the network.
// For one thread at a time.
class Symbolizer {
 public:
  // `debug_root` is where separate debug files are installed.
  explicit Symbolizer(std::string debug_root = kSystemDebugRoot);
  ~Symbolizer();

  // The frames at `address` (an ELF virtual address inside the call instruction), innermost inlined one
  // first. Empty when nothing is known, or when the file on disk is no longer the one that ran.
  std::span<const Symbol> resolve(const Module& module, std::uint64_t address);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// `name` itself if it is not a mangled C++ name.
std::string demangle(std::string_view name);

}  // namespace kerntap::replay
