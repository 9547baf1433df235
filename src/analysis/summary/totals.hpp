// Counts and times by name and by source line.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "analysis/walk/timeline.hpp"
#include "support/ranked.hpp"

namespace kerntap::analysis {

enum class Kind : std::uint8_t { Kernel, Copy, Call, Operator, Range };
inline constexpr std::size_t kKindCount = 5;

// None for Python calls and for what is not work.
std::optional<Kind> kind_of(trace::Category category);

struct Stats {
  std::uint64_t count = 0;
  std::uint64_t timed = 0;  // those with times that can be trusted
  std::int64_t total_ns = 0;
  std::int64_t min_ns = std::numeric_limits<std::int64_t>::max();
  std::int64_t max_ns = 0;
  std::int64_t self_ns = 0;
  std::int64_t gpu_ns = 0;  // of the work launched inside
  std::int64_t bytes = 0;

  void add(std::int64_t duration, bool trusted);
  void merge(const Stats& other);
  [[nodiscard]] std::int64_t mean_ns() const {
    return timed == 0 ? 0 : total_ns / static_cast<std::int64_t>(timed);
  }
};

struct LineStats {
  std::string function;
  Stats gpu;   // the work launched from the line
  Stats host;  // its outermost operators and calls

  void merge(const LineStats& other);
};

struct Totals {
  using Table = std::unordered_map<std::string, Stats>;

  std::array<Table, kKindCount> tables;
  std::map<std::pair<std::string, std::string>, Stats> by_shape;
  std::map<std::string, LineStats> lines;
  std::map<std::string, std::pair<std::string, std::string>> compiled;  // a region's function and source
  // What the tables above leave over.
  LineStats without_line;
  std::int64_t gpu_outside_operators_ns = 0;
  std::int64_t gpu_outside_ranges_ns = 0;

  const Table& operator[](Kind kind) const { return tables[static_cast<std::size_t>(kind)]; }
  Table& operator[](Kind kind) { return tables[static_cast<std::size_t>(kind)]; }
  [[nodiscard]] bool has_gpu_work() const {
    return !(*this)[Kind::Kernel].empty() || !(*this)[Kind::Copy].empty();
  }
  // What lines are ranked by: GPU work if the run has any.
  [[nodiscard]] const Stats& weight(const LineStats& line) const {
    return has_gpu_work() ? line.gpu : line.host;
  }
  [[nodiscard]] std::vector<const std::pair<const std::string, LineStats>*> ranked_lines() const;
  [[nodiscard]] const Stats& of_region(const std::string& name) const;
  void merge(Totals&& other);
};

class TotalsVisitor final : public Visitor {
 public:
  explicit TotalsVisitor(const Timeline& timeline) : timeline_(timeline) {}

  void leave(const HostVisit& visit) override;
  void gpu(const GpuWork& work) override;
  Totals finish();

 private:
  Stats& stats(Kind kind, TextId name) { return by_name_[pair_key(static_cast<std::uint32_t>(kind), name)]; }
  LineStats& line_at(SiteId site) {
    return timeline_.site(site).source != 0 ? by_site_[site] : without_line_;
  }
  void credit_scopes(Totals& totals);

  const Timeline& timeline_;
  std::unordered_map<std::uint64_t, Stats> by_name_;
  std::map<std::pair<TextId, TextId>, Stats> by_shape_;
  std::map<SiteId, LineStats> by_site_;
  LineStats without_line_;
  std::map<TextId, Site> compiled_;
  std::map<std::int32_t, std::int64_t> gpu_by_step_;
  std::map<std::int32_t, std::uint64_t> step_names_;  // the keys of their ranges
  std::unordered_map<ScopeId, std::int64_t> gpu_by_scope_;
};

}  // namespace kerntap::analysis
