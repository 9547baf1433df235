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
  if (!scripts_.insert(file).second) return;
  const File& script = look_up(file);
  if (!script.real.empty() && !script.is_installed) projects_.insert(project_of(script.real));
}

// The packages and modules that the RECORD files of pip list there.
const std::set<std::string>& PythonLibraries::installed_in(const fs::path& folder) {
  const auto [place, added] = installed_.try_emplace(folder);
  if (!added) return place->second;
  std::error_code unreadable;
  for (fs::directory_iterator at(folder, unreadable), end; at != end; at.increment(unreadable)) {
    if (at->path().extension() != ".dist-info" || !fs::is_regular_file(at->path() / "RECORD", unreadable))
      continue;
    std::ifstream record(at->path() / "RECORD");
    for (std::string line; std::getline(record, line);)
      place->second.insert(line.substr(0, line.find_first_of("/,")));
  }
  return place->second;
}

const PythonLibraries::File& PythonLibraries::look_up(const std::string& file) {
  const auto [place, added] = known_.try_emplace(file);
  File& found = place->second;
  if (!added || !file.starts_with('/')) return found;
  std::error_code gone;
  found.real = fs::canonical(file, gone);
  // What pip installs lies in a folder that is not a package. Namespace packages look like such folders too.
  int plain_folders = 0;
  for (fs::path part = found.real; part.has_relative_path() && plain_folders < 3; part = part.parent_path()) {
    if (fs::exists(part.parent_path() / "__init__.py", gone)) continue;
    found.is_installed |= installed_in(part.parent_path()).contains(part.filename());
    ++plain_folders;
  }
  return found;
}

bool PythonLibraries::is_outside_projects(const std::string& file) {
  const fs::path& real = look_up(file).real;
  const auto is_inside = [&](const fs::path& project) {
    return std::ranges::mismatch(project, real).in1 == project.end();
  };
  return !real.empty() && !projects_.empty() && std::ranges::none_of(projects_, is_inside);
}

}  // namespace kerntap::replay
