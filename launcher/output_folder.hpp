// Where a run's files go.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "collect/recordings_folder.hpp"
#include "options/options.hpp"

namespace kerntap::launcher {

// Makes `folder` and checks that it can be written. Throws Error with the fix.
void make_writable_folder(const std::filesystem::path& folder);

class OutputFolder {
 public:
  // With no folder in `options`, makes a new one named for `program` and the time, or the job. Throws Error.
  OutputFolder(const options::Options& options, const std::string& program, const std::string& session);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // The same for all ranks of one run of an MPI or Slurm job, on every host.
  [[nodiscard]] const std::string& run_id() const { return run_id_; }
  [[nodiscard]] collect::RecordingsFolder& recordings() { return *recordings_; }
  // Removes the lock, and the folders that this made and that stayed empty.
  void tidy_up(bool has_recorded);

 private:
  void join_job(const std::string& job, const std::filesystem::path& chosen, const std::string& program,
                const std::string& session);

  std::filesystem::path path_;
  std::string run_id_;
  std::filesystem::path claim_;
  std::optional<collect::RecordingsFolder> recordings_;
  bool is_new_;
};

}  // namespace kerntap::launcher
