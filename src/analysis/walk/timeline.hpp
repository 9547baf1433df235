// One trace, put in order. Events arrive in any order and wait in sorters, so memory does not grow with
// their number. `walk` then shows visitors each host span in its nesting, and each piece of GPU work with
// the call that launched it.
//
// timeline.cpp takes events in, merged_files.cpp tells the processes of a merged file apart, and
// step_bounds.cpp settles the steps. walker.cpp hands out the host's events, and gpu_joins.cpp the GPU's.
// model_events.cpp takes in modules, costs and memory, and name_folding.cpp bounds the names of ranges.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "analysis/walk/spans.hpp"
#include "support/sorter.hpp"

namespace kerntap::analysis {

// How far a process's traces go. A flight recorder's next dump may begin before that.
struct Progress {
  std::int64_t unix_ns = 0;
  std::int64_t step = -1;
};

// What the user says of a trace.
struct Interpretation {
  // Ranges of this name are the steps, in place of ProfilerStep#N. If it is empty, there are none.
  std::optional<std::string> step_name{};
  std::size_t skipped_steps = 0;
  std::function<bool(const std::string&)> is_communication{};  // beside the known kernels
  trace::CodePaths code{};
  std::optional<Progress> already_counted{};
  std::size_t most_names = 5000;  // of ranges. Beyond that, names that differ only by an id are folded
};

// Times, and a hash of events that does not depend on their order.
struct Extent {
  std::int64_t first_ns = std::numeric_limits<std::int64_t>::max();
  std::int64_t last_ns = std::numeric_limits<std::int64_t>::min();
  std::uint64_t hash = 0;

  void add(std::int64_t start, std::int64_t end, std::uint64_t name_hash);
  void merge(const Extent& other);
  [[nodiscard]] bool empty() const { return last_ns < first_ns; }
};

struct Stream {
  std::int64_t pid = 0;  // of its row. In a merged file, two GPUs may have the same number
  std::int64_t device = 0;
  std::int64_t stream = 0;
  auto operator<=>(const Stream&) const = default;
};

class Timeline final : public trace::Sink {
 public:
  Timeline(Interpretation interpretation, bool keep_shapes)
      : asked_(std::move(interpretation)), keep_shapes_(keep_shapes) {}

  void event(const trace::Event& event) override;
  void sample(const trace::Sample& sample) override;
  void frame(const trace::Frame& frame) override;
  void track(const trace::Track& track) override;
  void end(const trace::TraceInfo& info) override;

  // After `end`. A merged file holds several processes, each with its own steps and correlation ids. This
  // turns to the next one, and is false when none is left.
  bool next_process();
  // Once for each process. The follower is one of the visitors.
  void walk(std::span<Visitor* const> visitors, Follower* follower = nullptr);

  // Of the whole file:
  [[nodiscard]] const trace::TraceInfo& info() const { return info_; }
  [[nodiscard]] const std::string& text(TextId id) const { return texts_[id]; }
  [[nodiscard]] const Meaning& meaning(TextId name) const { return meanings_[name]; }
  [[nodiscard]] bool is_kernel_name(TextId name) const {
    return name < classified_.size() && classified_[name];
  }
  [[nodiscard]] const Site& site(SiteId id) const { return sites_[id]; }
  [[nodiscard]] const std::vector<Scope>& scopes() const { return scopes_; }
  [[nodiscard]] const std::vector<Stream>& streams() const { return streams_.keys; }
  // The pid and the real thread of a HostSpan's `row`, which may be a side row.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> thread_of(std::uint32_t row) const {
    return rows_.keys[row_facts_[row].thread];
  }
  // Empty if the trace gives that thread none.
  [[nodiscard]] std::string_view thread_name(std::uint32_t row) const;
  [[nodiscard]] std::size_t row_count() const { return row_facts_.size(); }
  // For a span's `collective`, unless that is 0.
  [[nodiscard]] const CollectiveCall& collective(std::uint32_t id) const { return collectives_[id - 1]; }
  // As in HostVisit::thread.
  [[nodiscard]] std::uint32_t thread_index(std::uint32_t row) const { return row_facts_[row].thread; }
  [[nodiscard]] bool is_autograd_thread(std::uint32_t thread) const {
    return row_facts_[thread].is_autograd_thread;
  }
  // Innermost first.
  [[nodiscard]] std::vector<StackFrame> stack(trace::FrameId innermost) const;
  // The walk adds to it.
  [[nodiscard]] const ModuleTree& modules() const { return modules_; }
  [[nodiscard]] const std::vector<CostedCall>& costs() const { return costs_.keys; }  // by CostId - 1
  [[nodiscard]] bool has_memory() const { return has_memory_; }
  [[nodiscard]] bool has_folded_names() const { return has_folded_names_; }
  // Spans of kinds that no figure holds, by the file's word for them.
  [[nodiscard]] const std::map<std::string, std::uint64_t>& unknown_spans() const { return unknown_spans_; }
  [[nodiscard]] bool has_gpu_work() const { return !streams_.keys.empty(); }
  [[nodiscard]] std::int64_t first_pid() const { return rows_.keys.empty() ? 0 : rows_.keys.front().first; }

  // Of the current process:
  [[nodiscard]] std::optional<int> rank() const { return process_->rank; }
  [[nodiscard]] const std::vector<StepSpan>& steps() const { return process_->steps; }
  [[nodiscard]] const Extent& host_extent() const { return process_->host_extent; }
  [[nodiscard]] const Extent& gpu_extent() const { return process_->gpu_extent; }
  // Without what is left out at its start.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> window() const;
  [[nodiscard]] std::int64_t wall_ns() const { return window().second - window().first; }
  [[nodiscard]] bool is_start_up(std::int32_t step, std::int64_t time) const {
    return step != kNoStep && time < steps()[step].start + steps()[step].start_up_ns;
  }

 private:
  class HostWalk;
  class Processes;

  template <class Key>
  struct Numbering {
    std::vector<Key> keys;
    std::map<Key, std::uint32_t> indices;
    std::uint32_t latest = 0;

    std::uint32_t index(const Key& key) {
      if (!keys.empty() && keys[latest] == key) return latest;
      const auto [place, added] = indices.try_emplace(key, keys.size());
      if (added) keys.push_back(key);
      return latest = place->second;
    }
  };

  using Row = std::pair<std::int64_t, std::int64_t>;  // a pid and a tid
  struct RowFacts {
    std::uint32_t thread = 0;  // the real thread's own row
    std::uint64_t spans = 0;
    bool has_calls = false;
    bool is_autograd_thread = false;
    Extent extent;
  };

  struct ByCorrelation {
    GpuWork work;
    bool operator<(const ByCorrelation& other) const { return work.launch < other.work.launch; }
  };

  struct RecordedSync {
    std::uint64_t correlation = 0;
    Stream stream;
    std::int64_t event_stream = -1;
    std::uint64_t event_record = 0;
    bool operator<(const RecordedSync& other) const { return correlation < other.correlation; }
  };

  struct Process {
    static constexpr std::size_t kMemory = 24 << 20;
    explicit Process(std::size_t memory = kMemory)
        : host(scratch_folder(), memory), gpu(scratch_folder(), memory), blocks(scratch_folder(), memory) {}

    Sorter<HostSpan> host;
    Sorter<ByCorrelation> gpu;
    Sorter<MemoryChange> blocks;
    Sorter<RecordedSync> syncs;
    std::vector<StepSpan> steps;
    Extent host_extent;
    Extent gpu_extent;
    std::optional<int> rank;
    // What began before the cut is left out.
    std::int64_t cut_ns = std::numeric_limits<std::int64_t>::min();
    Omission omission = Omission::None;
  };

  struct RangeName {
    std::int64_t ns = 0;
    TextId pattern = 0;
    bool is_met = false;
  };

  TextId name_id(std::string_view name);
  TextId range_name_id(std::string_view name, std::int64_t duration);
  void fold_names();
  TextId shapes_id(const trace::Event& event);
  std::uint32_t place_in_model(const trace::Event& event, const HostSpan& span);
  void add_host(const trace::Event& event, trace::Category category);
  void add_gpu(const trace::Event& event);
  void add_sync(const trace::Event& event);
  void add_memory(const trace::Event& event);
  void add_other(const trace::Event& event);
  void find_real_threads();
  void split_processes();
  void settle_steps();
  void find_start_up();
  SiteId site_id(Site site);
  SiteId site_from_stack(TextId source, trace::FrameId frame);
  [[nodiscard]] std::optional<Site> site_by_code_paths(TextId source, trace::FrameId frame);
  [[nodiscard]] std::int32_t step_at(std::int64_t time) const;
  [[nodiscard]] GpuSync joined(const RecordedSync& sync, const Launch& call) const;
  void walk_gpu(Sorter<Launch>& launches, std::span<Visitor* const> visitors, Follower* follower);

  Interpretation asked_;
  bool keep_shapes_;
  trace::TraceInfo info_;
  std::uint64_t untimed_gpu_work_ = 0;
  bool has_operators_ = false;
  bool has_own_steps_ = false;
  bool has_memory_ = false;
  Interner texts_;
  std::vector<Meaning> meanings_;
  std::vector<bool> understood_;
  std::vector<bool> classified_;  // as a kernel's name
  Numbering<Row> rows_;
  std::vector<RowFacts> row_facts_;
  Numbering<Stream> streams_;
  std::map<Row, std::int64_t> real_tids_;  // of side rows
  std::vector<Row> autograd_threads_;      // by their names
  std::map<Row, TextId> thread_names_;
  std::map<std::int64_t, std::string> process_names_;
  std::unique_ptr<Process> process_ = std::make_unique<Process>();
  std::vector<std::unique_ptr<Process>> waiting_processes_;  // the next one last
  // When each source line, and each name of a span that has none, was first and last met.
  std::vector<Extent> lines_met_;
  std::vector<Extent> names_met_;
  std::unordered_map<trace::FrameId, StackFrame> frames_;
  std::vector<Site> sites_ = {Site{}};
  std::unordered_map<std::uint64_t, SiteId> site_ids_ = {{0, 0}};
  std::unordered_map<std::uint64_t, SiteId> sites_by_stack_;
  std::unordered_map<TextId, TextId> functions_;  // by source, where the event itself names one
  std::vector<Scope> scopes_ = {Scope{}};
  std::vector<CollectiveCall> collectives_;
  ModuleTree modules_;
  Numbering<CostedCall> costs_;
  std::vector<RangeName> range_names_;
  std::unordered_map<TextId, std::size_t> pattern_sizes_;
  std::size_t distinct_ranges_ = 0;
  std::vector<TextId> folded_names_;  // what each becomes, if any is folded
  bool has_folded_names_ = false;
  std::map<std::string, std::uint64_t> unknown_spans_;
};

}  // namespace kerntap::analysis
