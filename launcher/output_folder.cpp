#include "output_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>

#include "support/error.hpp"
#include "wire/job.hpp"
#include "wire/recording_format.hpp"

namespace kerntap::launcher {
namespace {

namespace fs = std::filesystem;

std::string plain_name(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '_'; }, '-');
  return text.substr(0, 64);
}

std::string time_stamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  return text.data();
}

[[noreturn]] void refuse(const fs::path& folder, int cause) {
  throw Error(fmt::format("{}; choose another folder with -o",
                          system_failure("cannot write to " + folder.string(), cause).what()));
}

fs::path new_folder_for(const std::string& program) {
  const std::string job = job_id();
  const std::string name = fmt::format("kerntap-{}-{}", plain_name(fs::path(program).filename()),
                                       job.empty() ? time_stamp() : job);
  for (int copy = 1;; ++copy) {
    fs::path folder = fs::absolute(copy == 1 ? name : fmt::format("{}-{}", name, copy));
    if (mkdir(folder.c_str(), 0777) == 0 || (errno == EEXIST && !job.empty())) return folder;
    if (errno != EEXIST) refuse(folder, errno);
  }
}

}  // namespace

std::string job_id() {
  if (wire::place_from_environment().world_size < 2) return {};
  // mpirun inside a Slurm job has both.
  if (const char* space = std::getenv("PMIX_NAMESPACE")) return plain_name(space);
  const char* job = std::getenv("SLURM_JOB_ID");
  const char* step = std::getenv("SLURM_STEP_ID");
  return job != nullptr && step != nullptr ? plain_name(fmt::format("{}.{}", job, step)) : "";
}

void make_writable_folder(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) refuse(folder, failure.value());
  if (access(folder.c_str(), W_OK | X_OK) != 0) refuse(folder, errno);
}

OutputFolder::OutputFolder(const fs::path& chosen, const std::string& program, const std::string& session)
    : path_(chosen.empty() ? new_folder_for(program) : chosen),
      lock_path_(path_ / wire::kRecordingsFolder / wire::collector_lock_name(session)),
      is_new_(chosen.empty() || access(chosen.c_str(), F_OK) != 0) {
  // Another rank that shares the folder removes it if it is empty when that rank ends.
  for (int attempt = 0; attempt < 5 && !lock_; ++attempt) {
    make_writable_folder(path_);
    if (mkdir(lock_path_.parent_path().c_str(), 0777) != 0 && errno != EEXIST) continue;
    lock_ = Descriptor(open(lock_path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  }
  if (!lock_) refuse(path_, errno);
  flock(lock_.get(), LOCK_EX | LOCK_NB);
}

void OutputFolder::tidy_up() const {
  unlink(lock_path_.c_str());
  rmdir(lock_path_.parent_path().c_str());
  if (is_new_) rmdir(path_.c_str());
}

}  // namespace kerntap::launcher
