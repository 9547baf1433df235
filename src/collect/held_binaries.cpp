#include "collect/held_binaries.hpp"

#include <fcntl.h>

#include "collect/procfs.hpp"

namespace kerntap::collect {
namespace {

constexpr std::size_t kMostLibraries = 400;

std::shared_ptr<const Descriptor> open_shared(const std::string& path) {
  return std::make_shared<const Descriptor>(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

}  // namespace

std::shared_ptr<const HeldBinaries> BinaryHolder::hold(int pid, DiskQueue& queue) {
  const auto held = std::make_shared<HeldBinaries>();
  held->push_back({executable_of(pid), open_shared(process_path(pid, "exe"))});
  queue.post([this, pid, held] {
    std::erase_if(libraries_, [](const auto& library) { return library.second.expired(); });
    for (const MappedFile& file : code_files_of(pid)) {
      const auto known = libraries_.find(file.identity);
      if (file.path == held->front().path ||
          (known == libraries_.end() && libraries_.size() == kMostLibraries))
        continue;
      std::shared_ptr<const Descriptor> library = known != libraries_.end() ? known->second.lock() : nullptr;
      if (!library) library = open_shared(file.path);
      libraries_[file.identity] = library;
      held->push_back({file.path, std::move(library)});
    }
  });
  return held;
}

}  // namespace kerntap::collect
