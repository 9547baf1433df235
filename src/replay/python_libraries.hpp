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
  // True if pip put the file there.
  bool is_installed(const std::string& file) { return look_up(file).is_installed; }
  // True if there have been scripts, and the file is in the project of none.
  bool is_outside_projects(const std::string& file);

 private:
  struct File {
    std::filesystem::path real;  // empty if it is gone
    bool is_installed = false;
  };

  const File& look_up(const std::string& file);
  const std::set<std::string>& installed_in(const std::filesystem::path& folder);

  std::set<std::string> scripts_;
  std::set<std::filesystem::path> projects_;
  std::map<std::filesystem::path, std::set<std::string>> installed_;
  std::map<std::string, File> known_;
};

}  // namespace kerntap::replay
