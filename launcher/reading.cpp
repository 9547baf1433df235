#include "reading.hpp"

#include <fmt/format.h>

#include <variant>

#include "export/recovery.hpp"
#include "formats/readers.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace kerntap::launcher {
namespace {

// kerntap's traces name their run. In others', a rank that turns up again, in another folder or as another
// process, begins the next run. So does another world size.
class RunNames {
 public:
  std::string of(const formats::TraceFile& file, const trace::TraceInfo& info) {
    if (!info.run.empty()) return "run " + info.run;
    const int job = info.rank ? info.world_size.value_or(0) : -1;
    auto& known = origins_[{job, info.rank.value_or(0)}];
    const Origin origin{file.path.parent_path(), info.host, info.pid};
    return fmt::format("{} {}", job, known.try_emplace(origin, known.size()).first->second);
  }

 private:
  using Origin = std::tuple<std::string, std::string, std::int64_t>;
  std::map<std::pair<int, int>, std::map<Origin, std::size_t>> origins_;
};

// Unpacking or converting a trace leaves two files with the same events.
class Copies {
 public:
  // The file that was seen first: `file` itself, unless it is a copy.
  const std::filesystem::path& original(const formats::TraceFile& file, const trace::TraceInfo& info) {
    const std::string origin = info.run.empty() ? file.path.parent_path().string() : info.run;
    return first_.try_emplace({origin, file.stem().filename(), info.cycle, info.rank}, file.path)
        .first->second;
  }

 private:
  using Identity = std::tuple<std::string, std::string, std::optional<int>, std::optional<int>>;
  std::map<Identity, std::filesystem::path> first_;
};

}  // namespace

analysis::Thresholds thresholds_from(const CommandLine& line) {
  const analysis::Thresholds usual;
  return {.count = line.percentage(kCountThresholdFlag.name, usual.count),
          .gpu_time = line.percentage(kThresholdFlag.name, usual.gpu_time),
          .host_time = line.percentage(kHostThresholdFlag.name, usual.host_time)};
}

std::vector<formats::TraceFile> find_traces(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    if (std::error_code unknown; std::filesystem::is_directory(path, unknown))
      exporting::finish_recordings(path);
  }
  return formats::find_trace_files(paths);
}

Reading read_runs(const std::vector<std::string>& paths, const analysis::Request& request) {
  using Outcome = std::variant<analysis::Summary, std::string>;
  const std::vector<formats::TraceFile> files = find_traces(paths);
  const auto summarize = [&](std::size_t index) -> Outcome {
    const formats::TraceFile& file = files[index];
    try {
      return analysis::summarize(file.path, index, request, [&](trace::Sink& sink) { file.read(sink); });
    } catch (const formats::NotATrace& error) {
      if (file.named) throw;
      return error.what();
    }
  };

  Reading reading;
  RunNames names;
  Copies copies;
  std::map<std::string, std::size_t> places;
  in_parallel(files.size(), summarize, [&](std::size_t index, Outcome outcome) {
    auto* summary = std::get_if<analysis::Summary>(&outcome);
    if (summary == nullptr) return reading.warnings.push_back("skipped " + std::get<std::string>(outcome));
    const formats::TraceFile& file = files[index];
    const trace::TraceInfo& info = summary->traces.front().info;
    if (const auto& original = copies.original(file, info); original != file.path && !file.named) {
      return reading.warnings.push_back(
          fmt::format("skipped {}: taken for a copy of {}", file.path.string(), original.string()));
    }
    const auto [place, added] = places.try_emplace(names.of(file, info), places.size());
    if (added) reading.runs.emplace_back();
    reading.runs[place->second].merge(std::move(*summary));
  });
  if (reading.runs.empty()) throw Error("found no trace: " + reading.warnings.front());
  if (!request.step_name.value_or("").empty() &&
      std::ranges::none_of(reading.runs, &analysis::Summary::has_steps)) {
    throw Error(fmt::format("--step {}: no finished range has this name; `kerntap report` lists the ranges",
                            *request.step_name));
  }
  return reading;
}

void print_warnings(const std::vector<std::string>& warnings) {
  constexpr std::size_t kMostShown = 10;
  for (const std::string& warning : std::span(warnings).first(std::min(warnings.size(), kMostShown))) {
    fmt::print(stderr, "kerntap: warning: {}\n", printable(warning));
  }
  if (warnings.size() > kMostShown)
    fmt::print(stderr, "kerntap: and {}\n", counted(warnings.size() - kMostShown, "more warning"));
}

}  // namespace kerntap::launcher
