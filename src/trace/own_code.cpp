#include "trace/own_code.hpp"

#include <algorithm>
#include <array>

namespace kerntap::trace {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool holds(std::string path, std::string_view file) {
  if (!path.ends_with('/')) path += '/';
  std::string whole = std::string(file) + '/';
  std::ranges::replace(whole, '\\', '/');
  if (!path.starts_with('/')) return ('/' + whole).find('/' + path) != kNowhere;
  if (whole.starts_with('/')) return whole.starts_with(path);
  for (std::size_t slash = 0; slash + 1 < path.size(); slash = path.find('/', slash + 1)) {
    if (whole.starts_with(std::string_view(path).substr(slash + 1))) return true;
  }
  return false;
}

std::size_t longest_holder(const std::vector<std::string>& paths, std::string_view file) {
  std::size_t longest = 0;
  for (const std::string& path : paths) {
    if (path.size() > longest && holds(path, file)) longest = path.size();
  }
  return longest;
}

}  // namespace

std::optional<bool> CodePaths::is_own(std::string_view file) const {
  const std::size_t as_own = longest_holder(own, file);
  const std::size_t as_library = longest_holder(libraries, file);
  if (as_own == 0 && as_library == 0) return {};
  return as_own >= as_library;
}

bool is_installed_code(std::string_view file) {
  constexpr std::array kFolders{"/site-packages/", "/dist-packages/", "\\site-packages\\", "/lib/python",
                                "/lib64/python",   "/torchinductor_", "/usr/include/",     "/include/c++/",
                                "/nvtx3/",         "/include/cccl/",  "/include/thrust/",  "/include/cub/",
                                "/include/crt/",   "/include/cuda_",  "/include/cuda/",    "cudafe1.stub.c"};
  return std::ranges::any_of(kFolders, [&](const char* folder) { return file.find(folder) != kNowhere; });
}

}  // namespace kerntap::trace
