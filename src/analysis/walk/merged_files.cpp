// Takes a file of several processes apart. Each numbers its calls and steps from the start, so the ids of one
// mean nothing in another.
#include <algorithm>
#include <charconv>
#include <set>

#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kLeastMemory = 256 << 10;

using Label = std::vector<std::int64_t>;

std::vector<std::int64_t> numbers_in(std::string_view text) {
  std::vector<std::int64_t> numbers;
  for (const char* at = text.begin(); at != text.end();) {
    std::int64_t number = 0;
    const char* after = *at == '-' ? at : std::from_chars(at, text.end(), number).ptr;
    if (after != at) numbers.push_back(number);
    at = std::max(after, at + 1);
  }
  return numbers;
}

// What a merging tool put before a pid: SGLang's "[TP01-PP00] 500", or "rank 1". The slowest to change first.
Label label_of(std::string_view name) {
  if (const auto rank = rank_in(name)) return {*rank};
  const std::size_t close = name.find("] ");
  if (!name.starts_with('[') || close == std::string_view::npos) return {};
  Label label = numbers_in(name.substr(0, close));
  std::ranges::reverse(label);
  return label;
}

}  // namespace

class Timeline::Processes {
 public:
  explicit Processes(Timeline& timeline) : timeline_(timeline), whole_(*timeline.process_) {
    find_by_label();
    if (ranks_.size() < 2) find_by_pid();
  }

  [[nodiscard]] std::size_t size() const { return ranks_.size(); }

  std::vector<std::unique_ptr<Process>> split() {
    for (const std::optional<int>& rank : ranks_)
      parts_.emplace_back(std::make_unique<Process>(std::max(Process::kMemory / size(), kLeastMemory)))
          ->rank = rank;
    for (const StepSpan& step : whole_.steps) parts_[of_row(step.row)]->steps.push_back(step);
    for (std::uint32_t row = 0; row < timeline_.row_facts_.size(); ++row)
      parts_[of_row(row)]->host_extent.merge(timeline_.row_facts_[row].extent);
    Sorter<Call> calls;
    while (const HostSpan* span = whole_.host.next()) {
      const std::size_t part = of_row(span->row);
      parts_[part]->host.add(*span);
      if (span->is_call() && span->correlation != 0) calls.add({span->correlation, span->start, part});
    }
    while (const MemoryChange* change = whole_.blocks.next())
      parts_[of_row(change->row)]->blocks.add(*change);
    split_gpu_work(calls);
    return std::move(parts_);
  }

 private:
  struct Call {
    std::uint64_t correlation;
    std::int64_t start;
    std::size_t part;
    bool operator<(const Call& other) const { return correlation < other.correlation; }
  };

  // A process that launches nothing, such as a data loader's, goes with the first.
  [[nodiscard]] std::size_t of_row(std::uint32_t row) const {
    const auto found = by_pid_.find(timeline_.rows_.keys[row].first);
    return found == by_pid_.end() ? 0 : found->second;
  }

  void find_by_label() {
    std::map<Label, std::vector<std::int64_t>> pids;
    std::set<std::int64_t> first_numbers;
    for (const auto& [pid, name] : timeline_.process_names_) {
      const Label label = label_of(name);
      if (label.empty()) continue;
      pids[label].push_back(pid);
      first_numbers.insert(label.back());
    }
    // A label with several numbers is a place in a grid, unless its first number alone tells all apart.
    for (const auto& [label, members] : pids) {
      for (const std::int64_t pid : members) by_pid_[pid] = size();
      ranks_.emplace_back(
          static_cast<int>(first_numbers.size() == pids.size() ? label.back() : std::ssize(ranks_)));
    }
    std::set<std::size_t> parts_with_gpus;
    for (const Stream& stream : timeline_.streams()) {
      if (!by_pid_.contains(stream.pid)) continue;
      parts_with_gpus.insert(labelled_gpus_[stream.pid] = by_pid_[stream.pid]);
    }
    // Some writers name every GPU after the first process.
    if (parts_with_gpus.size() < 2) labelled_gpus_.clear();
  }

  void find_by_pid() {
    by_pid_.clear();
    ranks_.clear();
    std::set<std::int64_t> launching;
    std::set<std::int64_t> stepping;
    for (std::uint32_t row = 0; row < timeline_.row_facts_.size(); ++row) {
      if (timeline_.row_facts_[row].has_calls) launching.insert(timeline_.rows_.keys[row].first);
    }
    for (const StepSpan& step : whole_.steps) stepping.insert(timeline_.rows_.keys[step.row].first);
    if (launching.size() < 2 && stepping.size() < 2) return;
    launching.merge(stepping);
    // Launchers start ranks in order. That is only trusted of a file that claims to hold just this many.
    const bool is_whole_job = timeline_.info_.world_size == std::ssize(launching);
    for (const std::int64_t pid : launching) {
      by_pid_[pid] = size();
      ranks_.push_back(is_whole_job ? std::optional(static_cast<int>(size())) : std::nullopt);
    }
  }

  void give(std::size_t part, const GpuWork& work) {
    parts_[part]->gpu.add({work});
    if (work.timed) parts_[part]->gpu_extent.add(work.start, work.end(), timeline_.meaning(work.name).hash);
  }

  // Work goes to the process that its row's label names, or else to the only one that made a call with its
  // id. The rest goes to the process whose calls fit most of the work on that GPU.
  void split_gpu_work(Sorter<Call>& calls) {
    Sorter<ByCorrelation> undecided;
    std::map<std::int64_t, std::vector<std::uint64_t>> fits;  // by the pid of a GPU's row
    std::vector<Call> matching;
    const Call* call = calls.next();
    while (const ByCorrelation* next = whole_.gpu.next()) {
      const GpuWork& work = next->work;
      const std::int64_t gpu = timeline_.streams()[work.stream].pid;
      if (const auto labelled = labelled_gpus_.find(gpu); labelled != labelled_gpus_.end()) {
        give(labelled->second, work);
        continue;
      }
      if (!matching.empty() && matching.front().correlation != work.launch.correlation) matching.clear();
      for (; call != nullptr && call->correlation <= work.launch.correlation; call = calls.next()) {
        if (call->correlation == work.launch.correlation && matching.size() < 2 * size())
          matching.push_back(*call);
      }
      std::vector<std::uint64_t>& fit = fits.try_emplace(gpu, size()).first->second;
      for (const Call& candidate : matching) fit[candidate.part] += candidate.start <= work.start ? 1 : 0;
      const auto is_of_first = [&](const Call& other) { return other.part == matching.front().part; };
      if (!matching.empty() && std::ranges::all_of(matching, is_of_first)) {
        give(matching.front().part, work);
      } else {
        undecided.add(*next);
      }
    }
    // Where ranks run in step, several fit equally. Then the nth GPU is the nth process's.
    std::map<std::int64_t, std::size_t> owners;
    for (const auto& [gpu, fit] : fits) {
      const std::size_t nth = owners.size() * size() / fits.size();
      const auto best = std::ranges::max_element(fit);
      owners[gpu] = fit[nth] == *best ? nth : best - fit.begin();
    }
    while (const ByCorrelation* next = undecided.next())
      give(owners.at(timeline_.streams()[next->work.stream].pid), next->work);
  }

  Timeline& timeline_;
  Process& whole_;
  std::map<std::int64_t, std::size_t> by_pid_;
  std::map<std::int64_t, std::size_t> labelled_gpus_;
  std::vector<std::optional<int>> ranks_;  // of each part
  std::vector<std::unique_ptr<Process>> parts_;
};

void Timeline::split_processes() {
  // A GPU whose pid is text, and whose work does not name it, has its number at the end of that text.
  for (Stream& stream : streams_.keys) {
    const auto name = process_names_.find(stream.pid);
    if (stream.device == stream.pid && name != process_names_.end() && name->second.starts_with('[') &&
        !label_of(name->second).empty())
      stream.device = numbers_in(name->second).back();
  }
  if (Processes processes(*this); processes.size() > 1) {
    waiting_processes_ = processes.split();
    std::ranges::reverse(waiting_processes_);
    return;
  }
  process_->rank = info_.rank;
  for (const RowFacts& row : row_facts_) process_->host_extent.merge(row.extent);
  waiting_processes_.push_back(std::move(process_));
}

}  // namespace kerntap::analysis
