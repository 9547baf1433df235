#include "collect/checkpoint.hpp"

#include <fcntl.h>

#include <cerrno>

namespace kerntap::collect {

std::string framed(wire::BlockHeader block, std::string_view bytes) {
  block.size = static_cast<std::uint32_t>(bytes.size());
  std::string both;
  both.reserve(sizeof block + bytes.size());
  both.append(bytes_of(block)).append(bytes);
  return both;
}

std::string Checkpoint::as_recording(bool is_sealed) const {
  const std::string blocks = framed({.type = wire::BlockType::Facts}, facts) +
                             framed({.type = wire::BlockType::Clock}, bytes_of(first_clock)) +
                             framed({.type = wire::BlockType::Clock}, bytes_of(clock));
  wire::FileHeader header{.status = status};
  header.status.sealed_size = is_sealed ? sizeof header + blocks.size() : 0;
  return std::string(bytes_of(header)) + blocks;
}

int write_at(const Descriptor& file, std::uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (written <= 0) return written < 0 ? errno : ENOSPC;
    bytes.remove_prefix(written);
    offset += written;
  }
  return 0;
}

int write_new_file(const std::filesystem::path& path, std::string_view bytes) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) return errno;
  int cause = write_at(file, 0, bytes);
  // Network file systems report a full disk only on closing.
  if (cause == 0 && close(dup(file.get())) != 0) cause = errno;
  if (cause != 0) unlink(path.c_str());
  return cause;
}

}  // namespace kerntap::collect
