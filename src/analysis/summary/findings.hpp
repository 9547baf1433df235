// Known ways to be slow. docs/report.md states each rule.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "analysis/path/savings.hpp"
#include "analysis/summary/usage.hpp"
#include "analysis/summary/waits.hpp"
#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {

enum class Fault : std::uint8_t {
  SyncInLoop,
  PageableCopy,
  AllocationInLoop,
  LaunchBound,
  ExposedCommunication,
  DataWait,
  GcPause,
  Recompile,
  Straggler,
  HostStall,
  HostBound,
  LateStart,
  Hang,
  OddLayer,
  Fp32Products,
  UnalignedSizes,
  FarFromBound,
  Leak,
  OutOfMemory,
};

constexpr bool is_from_path(Fault fault) { return fault >= Fault::HostStall && fault <= Fault::LateStart; }

struct Finding {
  Fault fault = Fault::SyncInLoop;
  std::string source;
  std::string function;
  std::string subject;  // the call, copy, kernel or rank at fault
  std::uint64_t count = 0;
  std::int64_t bytes = 0;
  std::int64_t cost_ns = 0;
  std::optional<int> rank{};    // if it is one rank's alone
  std::string detail{};         // a further sentence
  bool is_stepless = false;     // from a process with no steps
  bool is_unpredicted = false;  // its process has too many costlier ones
  Saving saving{};
  std::optional<std::int64_t> saving_ns{};  // over the whole job, once all traces are in
  std::string module{};
  // Where the fault alone does not say what its cure changes: the factor for a kernel's or an operator's
  // time. It must not be called once its process has been summarised.
  std::function<float(TextId name, SiteId site, ModuleId module)> cure{};

  [[nodiscard]] std::string_view kind() const;
  [[nodiscard]] std::string message() const;
  [[nodiscard]] std::string_view remedy() const;
};

// Joins those that say the same thing, and puts the costliest first.
void merge_findings(std::vector<Finding>& into, const std::vector<Finding>& more);

class FindingsVisitor final : public Visitor {
 public:
  explicit FindingsVisitor(const Timeline& timeline)
      : timeline_(timeline), streams_(timeline.streams().size()) {}

  void enter(const HostVisit& visit) override;
  void gpu(const GpuWork& work) override;
  void add_wait(const Wait& wait);
  std::vector<Finding> finish(const Usage& usage);

 private:
  struct Evidence {
    std::uint64_t count = 0;
    std::int64_t bytes = 0;
    std::int64_t cost_ns = 0;
    std::uint64_t repeats = 0;  // calls with a turn since the one before
    std::uint64_t last_turn = 0;
  };

  struct Key {
    Fault fault;
    SiteId site;
    TextId subject;
    auto operator<=>(const Key&) const = default;
  };

  // Kernels on one stream that each had to wait for the host.
  struct Stretch {
    std::optional<std::int64_t> end;
    std::uint64_t starved = 0;
    int fed_in_a_row = 0;
    std::map<SiteId, Evidence> by_site;
  };

  struct DataWait {
    std::int64_t start;
    std::int64_t end;
    Evidence* evidence;
  };

  Evidence& note(Fault fault, SiteId site, TextId subject, std::int64_t cost_ns);
  void note_in_loop(Fault fault, SiteId site, TextId call, std::int64_t cost_ns, std::uint64_t turn);
  void enter_call(const HostVisit& visit, CallKind kind);
  void enter_region(const HostVisit& visit);

  void follow_stretch(const GpuWork& work);
  void close_stretch(Stretch& stretch);
  void excuse_data_waits(const GpuWork& work);
  [[nodiscard]] Finding finding(const Key& key, const Evidence& evidence) const;

  const Timeline& timeline_;
  std::map<Key, Evidence> evidence_;
  std::uint64_t turn_ = 0;                         // launches, asynchronous copies and frees so far
  std::map<std::uint32_t, std::int64_t> lookups_;  // by thread: when Dynamo last searched its cache
  std::set<TextId> regions_;
  std::vector<Stretch> streams_;
  std::vector<DataWait> data_waits_;
  std::size_t first_open_wait_ = 0;
  std::int64_t gpu_busy_until_ = std::numeric_limits<std::int64_t>::min();
};

}  // namespace kerntap::analysis
