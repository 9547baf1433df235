#include "replay/python_libraries.hpp"

#include <algorithm>
#include <array>
#include <fstream>

namespace kerntap::replay {
namespace {

namespace fs = std::filesystem;

// The nearest folder with the marks of a project, or else the script's own.
fs::path project_of(const fs::path& script) {
  for (fs::path folder = script.parent_path(); folder.has_relative_path(); folder = folder.parent_path()) {
    std::error_code unknown;
    const auto has = [&](const char* mark) { return fs::exists(folder / mark, unknown); };
    if (std::ranges::any_of(std::array{".git", ".hg", "pyproject.toml", "setup.py"}, has)) return folder;
  }
  return script.parent_path();
}

}  // namespace

void PythonLibraries::note_script(const std::string& file) {
  if (!file.starts_with('/') || !scripts_.insert(file).second) return;
  std::error_code gone;
  const fs::path script = fs::canonical(file, gone);
  if (!gone && !is_installed(script) && projects_.insert(project_of(script)).second) known_.clear();
}

// The packages and modules that the RECORD files of pip list there.
const std::set<std::string>& PythonLibraries::installed_in(const fs::path& folder) {
  const auto [place, added] = installed_.try_emplace(folder);
  if (!added) return place->second;
  std::error_code unreadable;
  for (fs::directory_iterator at(folder, unreadable), end; at != end; at.increment(unreadable)) {
    if (at->path().extension() != ".dist-info" || !fs::is_regular_file(at->path() / "RECORD", unreadable)) continue;
    std::ifstream record(at->path() / "RECORD");
    for (std::string line; std::getline(record, line);) place->second.insert(line.substr(0, line.find_first_of("/,")));
  }
  return place->second;
}

bool PythonLibraries::is_installed(const fs::path& file) {
  for (fs::path part = file; part.has_relative_path(); part = part.parent_path()) {
    if (installed_in(part.parent_path()).contains(part.filename())) return true;
  }
  return false;
}

bool PythonLibraries::holds(const std::string& file) {
  if (!file.starts_with('/')) return false;
  const auto [place, added] = known_.try_emplace(file, false);
  if (!added) return place->second;
  std::error_code gone;
  const fs::path real = fs::canonical(file, gone);
  const auto is_inside = [&](const fs::path& project) {
    return std::ranges::mismatch(project, real).in1 == project.end();
  };
  return place->second =
             !gone && (is_installed(real) || (!projects_.empty() && std::ranges::none_of(projects_, is_inside)));
}

}  // namespace kerntap::replay
