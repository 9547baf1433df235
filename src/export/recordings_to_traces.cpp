#include "export/recordings_to_traces.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <map>
#include <set>

#include "formats/writers.hpp"
#include "replay/replay.hpp"
#include "support/error.hpp"
#include "support/say.hpp"

namespace kerntap::exporting {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;
using wire::RecordingName;

RecordingName name_of(const fs::path& recording) {
  return RecordingName::parse(recording.filename()).value_or(RecordingName{});
}

fs::path kept_path(const fs::path& recording) {
  RecordingName name = name_of(recording);
  name.kept = true;
  return recording.parent_path() / name.file_name();
}

// Nothing if another process holds the lock. Whoever exports a recording holds its lock.
Descriptor lock(const fs::path& recording, int flags) {
  Descriptor file(open(recording.c_str(), O_RDWR | O_CLOEXEC));
  if (file && flock(file.get(), LOCK_EX | flags) != 0 && errno == EWOULDBLOCK) file.reset();
  return file;
}

// A pid comes again after an exec, and in every run of a container.
fs::path free_trace_path(const replay::RecordedCycle& cycle, bool is_all_cycles, formats::Format format) {
  const wire::Facts& facts = cycle.facts;
  fs::path folder =
      facts.output.empty() ? cycle.paths.front().parent_path().parent_path() : fs::path(facts.output);
  folder /= is_all_cycles ? wire::kAllCyclesFolder : wire::cycle_folder_name(cycle.number);
  if (cycle.status.is_worker != 0) folder /= wire::kWorkersFolder;
  fs::create_directories(folder);

  std::string host = facts.host;
  std::ranges::replace(host, '/', '_');
  const std::string rank = cycle.status.rank >= 0 ? fmt::format("-rank{}", cycle.status.rank) : "";
  for (int copy = 1;; ++copy) {
    const fs::path path =
        folder / fmt::format("{}-{}{}{}{}", host, facts.pid, rank, copy > 1 ? fmt::format(".{}", copy) : "",
                             formats::file_suffix(format));
    if (!fs::exists(fs::symlink_status(path))) return path;
  }
}

void export_or_throw(const collect::ExportJob& job, const ExportTools& tools, collect::ExportResult& result) {
  const bool is_all_cycles = job.cycle == 0;
  Paths paths = job.recordings;
  if (is_all_cycles)
    std::erase_if(paths, [](const fs::path& path) { return !fs::exists(path); });  // their own export failed
  if (paths.empty()) return;
  const Descriptor held = lock(paths.back(), 0);
  if (!fs::exists(paths.back())) {
    if (fs::exists(paths.back().parent_path().parent_path())) return;  // `kerntap report` was quicker
    throw Error("the output folder was removed");
  }

  std::vector<replay::RecordedCycle> cycles;
  if (is_all_cycles) {
    for (const fs::path& path : paths) cycles.emplace_back(name_of(path).cycle, Paths{path});
  } else {
    cycles.emplace_back(job.cycle, paths);
  }
  const replay::RecordedCycle& last = cycles.back();
  if (last.facts.host.empty()) {
    result.warnings.push_back(
        fmt::format("warning: {} was cut before its first event, and holds nothing", paths.back().string()));
    return;
  }

  const formats::Format format = last.facts.perfetto != 0 ? formats::Format::Perfetto : formats::Format::Json;
  const fs::path path = free_trace_path(last, is_all_cycles, format);
  const auto writer = formats::open_writer(format, path);
  trace::Tee both({writer.get(), tools.also_to});
  const auto warnings =
      replay::replay(cycles, tools.also_to != nullptr ? both : *writer,
                     {tools.symbolizer, path.parent_path(), is_all_cycles, tools.on_progress});
  result.path = path;
  if (!is_all_cycles) result.warnings = warnings;
  for (const fs::path& recording : paths) {
    last.facts.accumulate != 0 && !is_all_cycles ? fs::rename(recording, kept_path(recording))
                                                 : static_cast<void>(fs::remove(recording));
  }
}

// By cycle, each in the order of its segments.
struct LeftByProcess {
  std::map<std::uint32_t, Paths> cycles;
  Paths kept;
};

std::map<std::string, LeftByProcess> list_recordings(const fs::path& folder) {
  std::map<std::tuple<std::string, wire::Epoch, fs::path>, RecordingName> found;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    if (const auto name = RecordingName::parse(entry.path().filename()))
      found[{name->process, name->epoch, entry.path()}] = *name;
  }
  std::map<std::string, LeftByProcess> processes;
  for (const auto& [key, name] : found) {
    LeftByProcess& process = processes[name.process];
    (name.kept ? process.kept : process.cycles[name.cycle]).push_back(std::get<fs::path>(key));
  }
  return processes;
}

// A collector holds its lock for as long as it lives.
bool is_still_collected(const fs::path& recordings, const std::string& process) {
  const fs::path path = recordings / wire::collector_lock_name(process);
  return fs::exists(path) && !lock(path, LOCK_NB);
}

std::uint32_t first_unused_cycle(const fs::path& folder) {
  std::uint32_t cycle = 1;
  while (fs::exists(folder / wire::cycle_folder_name(cycle))) ++cycle;
  return cycle;
}

void finish_output_folder(const fs::path& folder) {
  const fs::path recordings = folder / wire::kRecordingsFolder;
  replay::Symbolizer symbolizer;
  const auto finish = [&](std::uint32_t cycle, const Paths& paths) {
    const collect::ExportResult result = export_recordings({cycle, 0, paths}, {&symbolizer});
    if (!result.path.empty()) say("finished a recording as {}", result.path);
    for (const std::string& warning : result.warnings) say("{}", warning);
  };

  const std::int64_t patience_ends_ns = wire::clock_ns() + 5 * wire::kSecond;
  std::uint32_t window_cycle = 0;  // for all the flight recorders that were killed together
  for (auto& [process, left] : list_recordings(recordings)) {
    // A collector whose program was killed with the launcher needs a moment to finish by itself.
    while (is_still_collected(recordings, process) && wire::clock_ns() < patience_ends_ns) usleep(10'000);
    if (is_still_collected(recordings, process)) {
      say("warning: {} is still being recorded, and is left out", process);
      continue;
    }
    for (const auto& [cycle, paths] : left.cycles) {
      if (cycle == 0) continue;
      finish(cycle, paths);
      if (fs::exists(kept_path(paths.back()))) left.kept.push_back(kept_path(paths.back()));
    }
    if (left.cycles.contains(0)) {
      if (window_cycle == 0) window_cycle = first_unused_cycle(folder);
      finish(window_cycle, left.cycles[0]);
    }
    if (!left.kept.empty()) finish(0, left.kept);
  }
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(recordings, absent)) {
    if (entry.path().extension() == ".lock" && std::isdigit(entry.path().filename().c_str()[0]) != 0 &&
        lock(entry.path(), LOCK_NB))
      unlink(entry.path().c_str());
  }
  rmdir(recordings.c_str());
}

}  // namespace

collect::ExportResult export_recordings(const collect::ExportJob& job, const ExportTools& tools) {
  collect::ExportResult result{job.cycle, {}, {}};
  try {
    export_or_throw(job, tools, result);
  } catch (const std::exception& failure) {
    const fs::path& recording = job.recordings.back();
    std::error_code ignored;
    const std::string remedy = fs::exists(recording, ignored)
                                   ? fmt::format("; the recording stays, and `kerntap report {}` tries again",
                                                 recording.parent_path().parent_path().string())
                                   : "";
    result.warnings.push_back(
        fmt::format("error: no trace for {}: {}{}", recording.filename().string(), failure.what(), remedy));
  }
  return result;
}

void finish_recordings(const fs::path& folder) {
  std::set<fs::path> outputs;
  std::error_code unreadable;
  for (fs::recursive_directory_iterator
           entry(folder, fs::directory_options::skip_permission_denied, unreadable),
       end;
       !unreadable && entry != end; entry.increment(unreadable)) {
    const fs::path parent = fs::absolute(entry->path()).lexically_normal().parent_path();
    if (parent.filename() == wire::kRecordingsFolder && RecordingName::parse(entry->path().filename()))
      outputs.insert(parent.parent_path());
  }
  for (const fs::path& output : outputs) finish_output_folder(output);
}

}  // namespace kerntap::exporting
