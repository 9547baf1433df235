// Keeps a process's executable and libraries open, so that their symbols can be read after a deploy has
// replaced them on disk.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "collect/disk_queue.hpp"
#include "collect/export_queue.hpp"

namespace kerntap::collect {

class BinaryHolder {
 public:
  // The executable is opened at once, and the libraries that are mapped by then on the disk thread. Later
  // ones are left alone: they may be a JIT's, and on NFS their folder could not be removed while they are
  // open.
  std::shared_ptr<const HeldBinaries> hold(int pid, DiskQueue& queue);

 private:
  std::map<std::string, std::weak_ptr<const Descriptor>> libraries_;  // by identity; the disk thread's
};

}  // namespace kerntap::collect
