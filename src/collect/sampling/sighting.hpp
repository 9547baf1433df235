// What one look at a thread showed.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "wire/sample_records.hpp"

namespace kerntap::collect {

struct FunctionName {
  std::string function;
  std::string file;

  bool operator==(const FunctionName&) const = default;
};

struct SeenPythonFrame {
  std::shared_ptr<const FunctionName> name;
  std::uint32_t line = 0;
  bool is_entry = false;  // see wire::PythonFrame

  bool operator==(const SeenPythonFrame&) const = default;
};

struct SeenNativeFrame {
  std::shared_ptr<const std::string> module;  // as wire::Definition::Module has it; may be null
  std::uint64_t address = 0;                  // see wire::NativeFrame

  bool operator==(const SeenNativeFrame&) const = default;
};

// Innermost first.
struct SeenStack {
  std::vector<SeenPythonFrame> python;
  std::vector<SeenNativeFrame> native;

  [[nodiscard]] bool empty() const { return python.empty() && native.empty(); }
  bool operator==(const SeenStack&) const = default;
};

struct Sighting {
  wire::SeenAs state = wire::SeenAs::Running;
  std::uint32_t gil_holder = 0;
  std::shared_ptr<const SeenStack> stack{};  // may be null

  bool operator==(const Sighting&) const = default;
};

}  // namespace kerntap::collect
