// Python libraries outside site-packages: on PYTHONPATH, or put somewhere by `pip install --target`.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace kerntap::replay {

// Looks at the files as they are now. What is gone is taken for the user's.
class PythonLibraries {
 public:
  // The script that a stack begins in. Its project is the user's.
  void note_script(const std::string& file);
  // True if pip installed the file, or it lies outside the projects of all scripts so far.
  bool holds(const std::string& file);

 private:
  const std::set<std::string>& installed_in(const std::filesystem::path& folder);
  bool is_installed(const std::filesystem::path& file);

  std::set<std::string> scripts_;
  std::set<std::filesystem::path> projects_;
  std::map<std::filesystem::path, std::set<std::string>> installed_;
  std::map<std::string, bool> known_;
};

}  // namespace kerntap::replay
