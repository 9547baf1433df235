#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>

#include <fstream>

#include "analysis/compare/baseline.hpp"
#include "analysis/compare/gate.hpp"
#include "analysis/render/html_comparison.hpp"
#include "page_option.hpp"
#include "reading.hpp"
#include "support/error.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace kerntap::launcher {
namespace {

namespace fs = std::filesystem;
using analysis::Profile;

constexpr std::string_view kUsage = R"(Examples:
  kerntap check --baseline perf.json --update --runs 5 -- python train.py    write the baseline
  kerntap check --baseline perf.json -- python train.py                      run, and judge
  kerntap check --baseline perf.json --junit perf.xml out/                   judge traces

Usage: kerntap check --baseline FILE [OPTIONS] (PATH... | -- [RUN OPTIONS] PROGRAM [ARGS...])
Exits 0 if nothing regressed, 1 if something did, and 2 if there is nothing sound to judge.
)";

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(scratch_folder() / "kerntap-check-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr)
      throw system_failure("cannot make a folder in " + scratch_folder().string());
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

bool looks_like_a_program(const fs::path& word) {
  std::error_code unknown;
  if (word.has_extension() && word.extension() != ".py" && word.extension() != ".sh") return false;
  if (!fs::exists(word, unknown)) return !word.has_parent_path();
  return fs::is_regular_file(word, unknown) && ::access(word.c_str(), X_OK) == 0;
}

// With `keep_stdout`, the program's output goes to standard error, so that ours stays valid JSON.
void record(const Arguments& program, const std::string& folder, bool keep_stdout) {
  Arguments words = {
      fs::read_symlink("/proc/self/exe"), "run", "--quiet", "--format", "json", "--output", folder};
  words.insert(words.end(), program.begin(), program.end());
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  if (keep_stdout) ::posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int failure = ::posix_spawn(&child, pointers.front(), &actions, nullptr, pointers.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw system_failure("cannot start " + words.front(), failure);
  int status = 0;
  if (TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)) < 0)
    throw system_failure("cannot wait for the program");
  if (WIFSIGNALED(status)) throw Error(fmt::format("the program was killed by signal {}", WTERMSIG(status)));
  if (status != 0) throw Error(fmt::format("the program failed with status {}", WEXITSTATUS(status)));
  if (std::error_code missing; fs::is_empty(folder, missing) || missing)
    throw Error("the program recorded nothing");
}

Profile measure(const CommandLine& line, const Arguments& program, const analysis::Interpretation& asked) {
  std::vector<std::string> paths = line.operands();
  std::optional<TemporaryFolder> temporary;
  if (!program.empty()) {
    const fs::path root = line.has("output") ? *line.text("output") : temporary.emplace().path();
    for (std::size_t number = 1; paths.size() < line.count("runs", 1); ++number) {
      const fs::path folder = root / fmt::format("run-{}", number);
      if (std::error_code unknown; fs::exists(folder, unknown)) continue;  // an earlier check's
      record(program, paths.emplace_back(folder), line.has("json"));
    }
  }
  const Reading reading = read_runs(paths, {.samples = true, .interpretation = asked});
  print_warnings(reading.warnings);
  if (reading.runs.size() > paths.size())
    print_warnings({fmt::format("found {} runs, which are pooled", reading.runs.size())});
  if (std::ranges::any_of(reading.runs, &analysis::Summary::has_folded_names))
    print_warnings({std::string(analysis::kFoldedNamesWarning)});
  for (const analysis::Summary& run : reading.runs) require_sound(run);
  Profile profile = gated(make_profile(reading.runs));
  if (profile.metrics.empty())
    throw Error("the traces hold no kernel, launch, copy, operator or range to judge");
  profile.step_name = asked.step_name;
  profile.skipped_steps = asked.skipped_steps;
  return profile;
}

int update(const CommandLine& line, const Arguments& program, const fs::path& path) {
  if (std::error_code unknown; fs::is_regular_file(path, unknown) && !fs::is_empty(path, unknown)) {
    analysis::require_baseline(path);
  }
  const Profile profile = measure(line, program, interpretation_from(line));
  if (!line.has("counts-only")) print_warnings(loose_times(profile));
  save_file(path, baseline_text(profile));
  print_result(fmt::format("Wrote {}: {} from {}\n", printable(path.string()),
                           counted(profile.metrics.size(), "metric"), counted(profile.runs, "run")));
  return 0;
}

// A CI job's summary holds what earlier commands wrote. So only an earlier verdict of ours is replaced, and
// in GitHub's summary not even that, since one step may check several programs.
void save_markdown(const fs::path& path, const std::string& text) {
  std::error_code unknown;
  if (!fs::is_regular_file(path, unknown) || fs::is_empty(path, unknown)) return save_file(path, text);
  const char* summary = std::getenv("GITHUB_STEP_SUMMARY");
  std::string first_line;
  std::getline(std::ifstream(path), first_line);
  if (first_line.starts_with(analysis::Verdict::kMarkdownStart) &&
      (summary == nullptr || !fs::equivalent(path, summary, unknown))) {
    return save_file(path, text);
  }
  if (!(std::ofstream(path, std::ios::app) << '\n' << text << std::flush))
    throw system_failure("cannot write " + path.string());
}

void save_reports(const CommandLine& line, const analysis::Verdict& verdict,
                  const analysis::ComparedSide& before, const analysis::ComparedSide& after) {
  if (const auto path = line.text("junit")) save_file(*path, verdict.junit());
  if (const auto path = line.text("markdown")) save_markdown(*path, verdict.markdown());
  if (const auto path = page_path(line)) save_file(*path, html_verdict(before, after, verdict));
  if (line.has("json")) print_result(verdict.json());
}

}  // namespace

int check_command(const Arguments& arguments) {
  const auto dashes = std::ranges::find(arguments, "--");
  const Arguments program(dashes == arguments.end() ? dashes : dashes + 1, arguments.end());
  const CommandLine line(
      "check", kUsage,
      {{"baseline", "FILE", "The baseline, a JSON file to commit"},
       {"update", nullptr, "Write the baseline instead of judging"},
       {"runs", "N", "Run the program N times and pool the runs (1)"},
       {"output,o", "DIR", "Keep the program's traces there"},
       kStepFlag,
       kSkipStepsFlag,
       kCommunicationFlag,
       kOwnCodeFlag,
       kLibraryCodeFlag,
       kThresholdFlag,
       kHostThresholdFlag,
       kCountThresholdFlag,
       kMemoryThresholdFlag,
       {"overall-threshold", "PERCENT", "The same for everything alike (GPU 200, host none)"},
       {"counts-only", nullptr, "Do not judge times"},
       {"only", "REGEX", "Judge only the names that match; may be repeated"},
       {"ignore", "REGEX", "Leave out the names that match; may be repeated"},
       {"junit", "FILE", "Also write the verdict as JUnit XML"},
       {"markdown", "FILE", "Also write the verdict as Markdown, after others' text"},
       {"html", "FILE", "Also write the verdict as a page, with before and after"},
       {"json", nullptr, "Print the verdict as JSON"}},
      {arguments.begin(), dashes});
  if (line.asked_for_help()) return 0;
  const auto path = line.text("baseline");
  if (!path) line.reject("--baseline FILE is needed");
  if (line.operands().empty() == program.empty()) line.reject("give either traces, or a program after --");
  if (program.empty() && (line.has("runs") || line.has("output")))
    line.reject("--runs and --output need a program after --");
  if (program.empty() && looks_like_a_program(line.operands().front()))
    line.reject(line.operands().front() + " is not a trace or a folder: to run a program, put -- before it");
  const NamePatterns only(line, "only");
  const NamePatterns ignored(line, "ignore");
  analysis::GateOptions options{thresholds_from(line), line.has("counts-only"), [&](const std::string& name) {
                                  return (only.empty() || only.match(name)) && !ignored.match(name);
                                }};
  if (line.has("overall-threshold")) options.overall_threshold = line.percentage("overall-threshold", 0);
  if (page_path(line) && line.has("update")) line.reject("--html shows a verdict, and --update gives none");
  if (line.has("update")) return update(line, program, *path);

  analysis::Verdict verdict;
  analysis::ComparedSide before{*path};
  analysis::ComparedSide after{fmt::to_string(fmt::join(program.empty() ? line.operands() : program, " "))};
  try {
    if (std::error_code unknown; !fs::exists(*path, unknown))
      throw Error(*path + " does not exist: write it with --update");
    const Profile& baseline = before.profile = analysis::read_baseline(*path);
    analysis::Interpretation asked = interpretation_from(line);
    if (!line.has(kStepFlag.name)) asked.step_name = baseline.step_name;
    if (!line.has(kSkipStepsFlag.name)) asked.skipped_steps = baseline.skipped_steps;
    after.profile = measure(line, program, asked);
    verdict = judge(baseline, after.profile, options);
  } catch (const Error& error) {
    verdict.error = error.what();
    save_reports(line, verdict, before, after);
    throw;
  }
  save_reports(line, verdict, before, after);
  if (!line.has("json")) print_result(verdict.text());
  return verdict.regressions.empty() ? 0 : 1;
}

}  // namespace kerntap::launcher
