#include "locate.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <vector>

#include "replay/symbols/elf_file.hpp"
#include "support/error.hpp"

namespace kerntap::launcher {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<fs::path>;

constexpr int kFirstDriverForCuda13 = 580;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

fs::path real_folder_of(const fs::path& file) {
  std::error_code ignored;
  return fs::canonical(file, ignored).parent_path();
}

Folders split_folders(std::string_view list) {
  Folders folders;
  std::istringstream stream{std::string(list)};
  for (std::string folder; std::getline(stream, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

// NVIDIA's wheels under a Python prefix. CUDA 13's share one folder; CUDA 12's have one each.
void add_wheels(const fs::path& prefix, Folders& folders) {
  std::error_code error;
  for (fs::directory_iterator entry(prefix / "lib", error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with("python3")) continue;
    for (const char* packages : {"site-packages", "dist-packages"}) {
      for (const char* wheel : {"nvidia/cu13/lib", "nvidia/cuda_cupti/lib"}) {
        folders.push_back(entry->path() / packages / wheel);
      }
    }
  }
}

Folders python_environment(const fs::path& executable) {
  Folders prefixes;
  // A virtual environment's interpreter is a link, which must not be followed.
  if (executable.filename().string().starts_with("python")) {
    prefixes.push_back(executable.parent_path().parent_path());
    if (!is_file(prefixes.front() / "pyvenv.cfg")) prefixes.emplace_back(variable("HOME") + "/.local");
    if (prefixes.front() == "/usr") prefixes.emplace_back("/usr/local");
  } else {
    // A shell script or a job launcher most likely runs the active environment's Python.
    prefixes = split_folders(variable("VIRTUAL_ENV") + ':' + variable("CONDA_PREFIX"));
  }
  Folders folders;
  for (const fs::path& prefix : prefixes) {
    add_wheels(prefix, folders);
    folders.push_back(prefix / "lib");  // conda's packages
  }
  return folders;
}

Folders run_path(const fs::path& executable) {
  const auto file = replay::ElfFile::open(executable);
  if (!file) return {};
  auto lists = file->dynamic_strings(DT_RUNPATH);
  if (lists.empty()) lists = file->dynamic_strings(DT_RPATH);
  Folders folders = split_folders(lists.empty() ? "" : lists.front());
  for (fs::path& folder : folders) {
    for (const std::string_view origin : {"$ORIGIN", "${ORIGIN}"}) {
      if (folder.native().starts_with(origin)) {
        folder = real_folder_of(executable).native() + folder.native().substr(origin.size());
      }
    }
  }
  return folders;
}

Folders toolkit(const fs::path& root) {
  if (root.empty()) return {};
  return {root / "lib64", root / "lib", root / "extras/CUPTI/lib64"};
}

Folders wheels_beside_kerntap() {
  Folders folders;
  add_wheels(real_folder_of("/proc/self/exe").parent_path(), folders);
  return folders;
}

// A folder with a driver of its own holds a matched set, which nothing else should be mixed with.
Folders beside_a_driver() {
  Folders folders = split_folders(variable("LD_LIBRARY_PATH"));
  std::erase_if(folders, [](const fs::path& folder) { return !is_file(folder / "libcuda.so.1"); });
  return folders;
}

// PyTorch finds its wheels before LD_LIBRARY_PATH, and fails to import if an older CUPTI was loaded first.
Folders wheels_of_python_program(const fs::path& executable) {
  constexpr std::array kStarters{"bash", "sh",     "dash",    "env",     "uv",
                                 "srun", "mpirun", "mpiexec", "numactl", "taskset"};
  const std::string name = executable.filename().string();
  const bool runs_python =
      name.starts_with("python") || std::ranges::find(kStarters, name) != kStarters.end();
  return runs_python ? python_environment(executable) : Folders{};
}

struct Place {
  const char* name;
  Folders (*folders)(const fs::path& executable);
};

using Path = const fs::path&;
constexpr Place kPlaces[] = {
    {"LD_LIBRARY_PATH", [](Path) { return beside_a_driver(); }},
    {"the program's Python environment", wheels_of_python_program},
    {"LD_LIBRARY_PATH", [](Path) { return split_folders(variable("LD_LIBRARY_PATH")); }},
    {"the program's RUNPATH", run_path},
    {"the program's Python environment", python_environment},
    {"the toolkit that CUDA_HOME names", [](Path) { return toolkit(variable("CUDA_HOME")); }},
    {"the toolkit that nvcc belongs to",
     [](Path) { return toolkit(real_folder_of(find_program("nvcc")).parent_path()); }},
    {"the default toolkit", [](Path) { return toolkit("/usr/local/cuda"); }},
    {"NVIDIA's wheel beside kerntap", [](Path) { return wheels_beside_kerntap(); }},
    {"the system's libraries",
     [](Path) { return Folders{"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64"}; }},
};

}  // namespace

fs::path shim_path() {
  const fs::path root = real_folder_of("/proc/self/exe").parent_path();
  const fs::path installed = root / "lib/kerntap/libkerntap.so";
  for (const fs::path& path : {installed, root / "inject/libkerntap.so"}) {
    if (is_file(path)) return path;
  }
  throw Error(fmt::format("{} is missing. Move bin/ and lib/ together, or install kerntap again.",
                          installed.string()));
}

fs::path find_program(const std::string& program) {
  if (program.empty()) return {};
  const bool searched = program.find('/') == std::string::npos;
  for (const fs::path& folder : searched ? split_folders(variable("PATH")) : Folders{""}) {
    std::error_code ignored;
    const fs::path path = fs::absolute(folder / program, ignored);
    if (access(path.c_str(), X_OK) == 0 && is_file(path)) return path;
  }
  return {};
}

fs::path executable_of(const fs::path& program) {
  char start[256] = {};
  std::ifstream(program).getline(start, sizeof start);
  if (!std::string_view(start).starts_with("#!")) return program;
  std::istringstream words(start + 2);
  std::string word;
  while (words >> word && (word.ends_with("/env") || word.starts_with('-'))) {
  }
  return find_program(word);
}

std::string driver_version() {
  // "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06  Sun Jul 27 ..."
  std::ifstream report("/proc/driver/nvidia/version");
  for (std::string word; report >> word;) {
    if (word.find('.') != std::string::npos && word.find_first_not_of("0123456789.") == std::string::npos) {
      return word;
    }
  }
  return {};
}

CuptiChoice find_cupti(const std::string& program, const std::string& driver) {
  const bool old_driver = !driver.empty() && std::strtol(driver.c_str(), nullptr, 10) < kFirstDriverForCuda13;
  const fs::path executable = executable_of(find_program(program));
  // With NVIDIA's forward-compatibility package CUDA 13 does run on an old driver, so it is the last resort.
  CuptiChoice too_new;
  for (const Place& place : kPlaces) {
    for (const fs::path& folder : place.folders(executable)) {
      for (const int major : {13, 12}) {
        std::error_code ignored;
        const fs::path path = fs::absolute(folder / fmt::format("libcupti.so.{}", major), ignored);
        if (!is_file(path)) continue;
        const std::string reason = fmt::format("CUDA {}, from {}", major, place.name);
        if (major == 12 || !old_driver) return {path, reason};
        if (!too_new.path.empty()) continue;
        too_new = {path,
                   fmt::format("{}; it may be too new for driver {}: pip install nvidia-cuda-cupti-cu12",
                               reason, driver)};
      }
    }
  }
  if (!too_new.path.empty()) return too_new;
  return {
      {},
      fmt::format("no libcupti.so.13 or .12 was found: pip install nvidia-cuda-cupti{}, or give --cupti FILE",
                  old_driver ? "-cu12" : "")};
}

}  // namespace kerntap::launcher
