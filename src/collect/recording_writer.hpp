// Writes one segment's recording. It never throws: what cannot be written is counted.
#pragma once

#include <filesystem>
#include <string>

#include "wire/recording_format.hpp"

namespace kerntap::collect {

class RecordingWriter {
 public:
  RecordingWriter(std::filesystem::path path, std::uint64_t max_size);

  // False if the limit was reached or the disk failed, now or earlier.
  bool add_records(const wire::BlockHeader& block, wire::Bytes bytes);
  void add_facts(const wire::Facts& facts);
  void add_clock(const wire::ClockPoint& point);
  void set_status(const wire::Status& status);
  void seal(wire::Status status);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] bool exists() const { return exists_; }
  [[nodiscard]] bool is_full() const { return is_full_; }
  // Why writing stopped, with the path; empty if it has not.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  bool append(const wire::BlockHeader& block, wire::Bytes bytes);
  void fail(int cause);

  std::filesystem::path path_;
  std::uint64_t max_size_;
  Descriptor file_;
  std::uint64_t size_ = sizeof(wire::FileHeader);
  std::string facts_;
  std::string failure_;
  bool exists_ = false;
  bool is_full_ = false;
};

}  // namespace kerntap::collect
