// Where a run's steps went, and what a change would save. Like a summary, it merges.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/path/process_path.hpp"
#include "analysis/path/savings.hpp"
#include "analysis/summary/findings.hpp"

namespace kerntap::analysis {

struct WhatIf {
  std::string text;  // as it was typed
  std::function<bool(const std::string&)> matches;
  double factor = 1;
};

struct Prediction {
  std::int64_t before_ns = 0;
  std::int64_t after_ns = 0;
};

// Of a DataLoader.
bool is_worker(const trace::TraceInfo& info);

struct FollowedProcess {
  const Timeline& timeline;
  const Labels& labels;
  Dependencies& graph;
  const ProcessPath& path;
  bool has_collectives = false;
};

class Explanation {
 public:
  void merge(Explanation&& other);

  // The path of the traces that have steps, or of all if none has.
  [[nodiscard]] Path path_through_workers() const;
  // Settles each finding's saving, and adds what the workers' paths show.
  // `transfer_ns` is the communication on the path that is no wait for another rank, if ranks wait for each
  // other.
  void complete(std::vector<Finding>& findings, std::optional<std::int64_t> transfer_ns) const;
  [[nodiscard]] std::optional<Prediction> prediction(std::optional<std::int64_t> transfer_ns) const;

  // For people, to whom a first step that compiles for a minute says nothing of the usual one.
  bool leaves_out_first_steps = false;
  std::uint64_t contradictions = 0;
  std::set<std::string> matched;  // the what-ifs that changed something

 private:
  friend Explanation explain(const FollowedProcess& process, const std::vector<WhatIf>& what_ifs,
                             std::vector<Finding>& findings);

  // On the host's Unix clock.
  struct BatchWait {
    std::int64_t start = 0;
    std::int64_t end = 0;
    Part part;
    bool is_in_first_step = false;
  };
  struct Consumer {
    std::string host;
    std::int64_t pid = 0;
    std::vector<BatchWait> waits;
  };
  struct Worker {
    std::string host;
    std::int64_t parent = 0;
    std::int64_t base_ns = 0;
    std::shared_ptr<const Course> course;
  };

  struct Account {
    Path path;
    Path later_path;  // without each process's first step
    TimesAlone times_alone;
    std::vector<Consumer> consumers;
    Saving without_batch_waits;
    Saving without_communication;
    // With --what-if:
    Saving changed;
    Saving changed_communication;
    Saving changed_without_batch_waits;

    void merge(Account&& other);
  };

  [[nodiscard]] const Account& account() const {
    return in_steps_.path.steps != 0 ? in_steps_ : without_steps_;
  }
  [[nodiscard]] const Path& shown_path() const {
    return leaves_out_first_steps ? account().later_path : account().path;
  }
  [[nodiscard]] std::int64_t for_job(const Saving& saving, const TimesAlone& times) const;
  // What the workers did while each part of the path waited for them.
  [[nodiscard]] std::map<std::pair<Part, Part>, std::int64_t> behind_batch_waits() const;

  Account in_steps_;
  Account without_steps_;
  bool has_what_if_ = false;
  std::vector<Worker> workers_;
  std::int64_t workers_ns_ = 0;
  std::int64_t workers_busy_ns_ = 0;
  double workers_added_ns_ = 0;  // by --what-if
};

// Also adds the path's own findings, and gives each finding its saving.
Explanation explain(const FollowedProcess& process, const std::vector<WhatIf>& what_ifs,
                    std::vector<Finding>& findings);

}  // namespace kerntap::analysis
