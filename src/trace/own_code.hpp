// Which files are the user's own code, and which are libraries.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kerntap::trace {

// What --own-code and --library-code say. Each path is a file or a folder.
struct CodePaths {
  std::vector<std::string> own;
  std::vector<std::string> libraries;

  [[nodiscard]] bool empty() const { return own.empty() && libraries.empty(); }
  // By the longest path that holds the file; none if no path does. Traces come from other machines and
  // PyTorch cuts folders off, so a relative path or file matches wherever its folders line up.
  [[nodiscard]] std::optional<bool> is_own(std::string_view file) const;
};

// In Python's package folders or standard library, or a header of the system's or CUDA's.
bool is_installed_code(std::string_view file);

}  // namespace kerntap::trace
