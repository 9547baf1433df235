#include "analysis/render/source_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>

#include "support/descriptor.hpp"

namespace kerntap::analysis {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostFiles = 40;
constexpr std::size_t kMostTries = 1000;
constexpr std::size_t kMostLines = 4000;  // over all files
constexpr std::size_t kLongestLine = 240;
constexpr std::size_t kLinesAround = 6;
constexpr off_t kLargestFile = 2 << 20;

using Lines = std::map<std::size_t, SourceFile::Line>;

bool has_source_suffix(const fs::path& path) {
  constexpr std::array<std::string_view, 18> kSuffixes = {".py", ".pyx", ".c",   ".cc",  ".cpp", ".cxx",
                                                          ".cu", ".cuh", ".h",   ".hh",  ".hpp", ".hxx",
                                                          ".rs", ".jl",  ".f90", ".F90", ".cuf", ".hip"};
  return std::ranges::find(kSuffixes, path.extension().native()) != kSuffixes.end();
}

struct Text {
  std::string bytes;
  std::int64_t changed_ns = 0;
};

std::optional<Text> read_source(const std::string& name) {
  if (name.find('\0') != std::string::npos || !has_source_suffix(name)) return {};
  // A link with a harmless name may lead anywhere.
  std::error_code absent;
  const fs::path real = fs::canonical(name, absent);
  if (absent || !has_source_suffix(real) || !fs::is_regular_file(real, absent)) return {};
  const Descriptor file(::open(real.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > kLargestFile)
    return {};
  Text text{std::string(status.st_size, '\0'),
            status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
  if (::read(file.get(), text.bytes.data(), text.bytes.size()) != status.st_size) return {};
  return text.bytes.find('\0') == std::string::npos ? std::optional(std::move(text)) : std::nullopt;
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    lines.push_back(line.substr(0, std::min(line.size() - (line.ends_with('\r') ? 1 : 0), kLongestLine)));
  }
  return lines;
}

std::map<std::string, Lines> named_lines(const Summary& summary) {
  std::map<std::string, Lines> files;
  SourceFile::Line nowhere;
  const auto line_at = [&](const std::string& source) -> SourceFile::Line& {
    const std::size_t colon = source.rfind(':');
    std::size_t number = 0;
    if (colon != std::string::npos)
      std::from_chars(source.data() + colon + 1, source.data() + source.size(), number);
    return number == 0 ? nowhere : files[source.substr(0, colon)][number];
  };
  for (const auto& [source, stats] : summary.totals.lines) {
    line_at(source).gpu_ns += stats.gpu.total_ns;
    line_at(source).host_ns += stats.host.total_ns;
  }
  for (const auto& [part, ns] : summary.path().parts) line_at(part.source).path_ns += ns;
  for (const Finding& finding : summary.all_findings()) line_at(finding.source);
  for (const auto& [key, pool] : summary.pools.by_key) {
    for (const Holder& holder : pool.holders) line_at(holder.source);
  }
  return files;
}

std::int64_t largest_time(const SourceFile::Line& line) {
  return std::max({line.gpu_ns, line.host_ns, line.path_ns});
}

std::int64_t time_in(const Lines& lines) {
  std::int64_t ns = 0;
  for (const auto& [number, line] : lines) ns += largest_time(line);
  return ns;
}

std::int64_t first_recorded_ns(const Summary& summary) {
  std::int64_t first = std::numeric_limits<std::int64_t>::max();
  for (const TraceSummary& trace : summary.traces) {
    for (const TraceSummary::Process& process : trace.processes) {
      if (!process.host.empty()) first = std::min(first, trace.info.base_ns + process.host.first_ns);
    }
  }
  return first;
}

}  // namespace

std::vector<SourceFile> read_sources(const Summary& summary) {
  const std::map<std::string, Lines> named = named_lines(summary);
  std::map<std::string_view, std::int64_t> costs;
  for (const auto& [path, lines] : named) costs[path] = time_in(lines);
  const std::int64_t recorded_ns = first_recorded_ns(summary);
  std::vector<SourceFile> files;
  std::size_t room = kMostLines;
  for (std::size_t tries = 0; const auto* entry : ranked(costs, std::identity{})) {
    if (files.size() == kMostFiles || ++tries > kMostTries) break;
    const auto& [path, figures] = *named.find(std::string(entry->first));
    const auto text = read_source(path);
    if (!text) continue;
    const std::vector<std::string_view> lines = lines_of(text->bytes);
    if (figures.rbegin()->first > lines.size()) continue;  // another file of the same name
    SourceFile file{.path = path, .is_newer = text->changed_ns > recorded_ns};
    for (const auto* line : ranked(figures, largest_time)) {
      if (file.lines.size() + 2 * kLinesAround >= room) break;
      const std::size_t last = std::min(line->first + kLinesAround, lines.size());
      for (std::size_t number = line->first - std::min(line->first - 1, kLinesAround); number <= last;
           ++number) {
        if (const auto known = figures.find(number); known != figures.end())
          file.lines[number] = known->second;
        file.lines[number].text = lines[number - 1];
      }
    }
    room -= file.lines.size();
    if (!file.lines.empty()) files.push_back(std::move(file));
  }
  return files;
}

}  // namespace kerntap::analysis
