#include "analysis/summary/explanation.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

#include "analysis/summary/path_findings.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kMostPredictedFindings = 32;  // of one process
constexpr std::int64_t kLoaderBoundShare = 20;

// A label's factor is the product of the what-ifs that match its name, its place or a span around it.
class Factors {
 public:
  Factors(const Timeline& timeline, const std::vector<WhatIf>& what_ifs, std::set<std::string>& matched)
      : timeline_(timeline), what_ifs_(what_ifs), matched_(matched), known_(what_ifs.size()) {}

  float operator()(const Label& label) {
    if (label.cause == Cause::Launch || label.cause == Cause::Unknown) return 1;
    double factor = 1;
    for (std::size_t index = 0; index < what_ifs_.size(); ++index) {
      const Site& site = timeline_.site(label.site);
      bool applies =
          matches(index, label.name) || matches(index, site.source) || matches(index, site.function);
      for (ScopeId id = label.scope; id != 0 && !applies; id = timeline_.scopes()[id].parent)
        applies = matches(index, timeline_.scopes()[id].name);
      for (ModuleId id = label.module; id != 0 && !applies; id = timeline_.modules()[id].parent)
        applies = matches_module(index, id);
      if (!applies) continue;
      factor *= what_ifs_[index].factor;
      matched_.insert(what_ifs_[index].text);
    }
    return static_cast<float>(factor);
  }

 private:
  bool matches(std::size_t index, TextId text) {
    const auto [place, added] = known_[index].try_emplace(text);
    if (added) place->second = text != 0 && what_ifs_[index].matches(timeline_.text(text));
    return place->second;
  }

  bool matches_module(std::size_t index, ModuleId module) {
    const auto [place, added] = known_modules_.try_emplace({index, module});
    if (added) place->second = what_ifs_[index].matches(timeline_.modules()[module].name);
    return place->second;
  }

  const Timeline& timeline_;
  const std::vector<WhatIf>& what_ifs_;
  std::set<std::string>& matched_;
  std::vector<std::unordered_map<TextId, bool>> known_;
  std::map<std::pair<std::size_t, ModuleId>, bool> known_modules_;
};

// Gathers scenarios, so that one pass over the dependencies serves several.
class Forecasts {
 public:
  explicit Forecasts(const FollowedProcess& process)
      : process_(process),
        rank_(process.has_collectives ? process.timeline.rank().value_or(kNoRank) : kNoRank) {
    if (rank_ != kNoRank) scenarios_.push_back(alone([](const Label&) { return Rescale{}; }));
  }

  void add(Saving& saving, const Scenario& scenario) {
    savings_.push_back(&saving);
    scenarios_.push_back(scenario);
    if (rank_ != kNoRank) scenarios_.push_back(alone(scenario));
  }

  void run(TimesAlone& times) {
    const std::vector<Gain> results = savings_of(scenarios_, process_.graph, process_.labels);
    auto result = results.begin();
    const std::int64_t communication_ns = rank_ != kNoRank ? (result++)->ns : 0;
    if (rank_ != kNoRank) times[rank_] = process_.path.total_ns - communication_ns;
    for (Saving* saving : savings_) {
      Saving::OfRank& own = saving->by_rank[rank_];
      own.in_first_step_ns = process_.path.first_step_ns != 0 ? result->in_first_stage_ns : 0;
      own.as_recorded_ns = (result++)->ns;
      if (rank_ != kNoRank) own.alone_ns = (result++)->ns - communication_ns;
    }
  }

 private:
  static Scenario alone(const Scenario& scenario) {
    return [=](const Label& label) {
      return label.cause == Cause::Communication ? Rescale{0} : scenario(label);
    };
  }

  const FollowedProcess& process_;
  int rank_;
  std::vector<Scenario> scenarios_;
  std::vector<Saving*> savings_;
};

std::int64_t parent_of(const trace::TraceInfo& info) {
  const auto parent = std::ranges::find(info.details, "parent", &trace::Property::key);
  return parent == info.details.end() ? 0 : std::strtoll(parent->json.c_str(), nullptr, 10);
}

}  // namespace

bool is_worker(const trace::TraceInfo& info) {
  return std::ranges::find(info.details, "worker", &trace::Property::key) != info.details.end();
}

Explanation explain(const FollowedProcess& process, const std::vector<WhatIf>& what_ifs,
                    std::vector<Finding>& findings) {
  const auto& [timeline, labels, graph, path, has_collectives] = process;
  const trace::TraceInfo& info = timeline.info();
  Explanation result;
  result.has_what_if_ = !what_ifs.empty();
  result.contradictions = graph.contradictions;
  Factors factors(timeline, what_ifs, result.matched);
  if (is_worker(info)) {
    if (!path.courses.empty())
      result.workers_.push_back({info.host, parent_of(info), info.base_ns, path.courses.front()});
    result.workers_ns_ = path.total_ns;
    for (LabelId id = 0; id < path.by_label.size(); ++id) {
      const std::int64_t ns = labels[id].awaits_task ? 0 : path.by_label[id].ns;
      result.workers_busy_ns_ += ns;
      if (ns != 0) result.workers_added_ns_ += static_cast<double>(ns) * (factors(labels[id]) - 1);
    }
    return result;
  }

  Explanation::Account& account = timeline.steps().empty() ? result.without_steps_ : result.in_steps_;
  account.path = path.parts(labels, true);
  account.path.steps = timeline.steps().size();
  account.later_path = path.first_step_ns != 0 ? path.parts(labels, false) : account.path;
  account.later_path.steps = account.path.steps - (path.first_step_ns != 0 ? 1 : 0);
  if (info.own && !path.batch_waits.empty()) {
    auto& waits = account.consumers.emplace_back(Explanation::Consumer{info.host, info.pid, {}}).waits;
    for (const Piece& wait : path.batch_waits)
      waits.push_back({info.base_ns + wait.start, info.base_ns + wait.end, labels.part(wait.label),
                       path.first_step_ns != 0 && wait.stage == 0});
  }

  Forecasts forecasts(process);
  std::vector<CuredFinding> cured = with_cures(findings, timeline, labels, path);
  std::ranges::stable_sort(cured, std::greater{},
                           [](const CuredFinding& one) { return one.finding.cost_ns; });
  for (auto& [finding, cure] : std::span(cured).first(std::min(cured.size(), kMostPredictedFindings))) {
    finding.saving.is_of_communication = finding.fault == Fault::ExposedCommunication;
    forecasts.add(finding.saving, cure);
  }
  const bool has_batch_waits = !path.batch_waits.empty();
  if (has_batch_waits)
    forecasts.add(account.without_batch_waits,
                  [](const Label& label) { return Rescale{label.awaits_batch ? 0.0F : 1}; });
  if (!what_ifs.empty()) {
    const auto computing = [&](const Label& label) {
      return Rescale{label.cause != Cause::Communication ? factors(label) : 1};
    };
    const auto communicating = [&](const Label& label) {
      return Rescale{label.cause == Cause::Communication ? factors(label) : 1};
    };
    if (has_collectives && timeline.rank()) {
      forecasts.add(account.changed, computing);
      account.changed_communication.is_of_communication = true;
      forecasts.add(account.changed_communication, communicating);
      account.without_communication.is_of_communication = true;
      forecasts.add(account.without_communication, [](const Label& label) {
        return Rescale{label.cause == Cause::Communication ? 0.0F : 1};
      });
    } else {
      forecasts.add(account.changed, [&](const Label& label) { return Rescale{factors(label)}; });
    }
    forecasts.add(account.changed_without_batch_waits,
                  [=](const Label& label) { return label.awaits_batch ? Rescale{0} : computing(label); });
  }
  forecasts.run(account.times_alone);

  findings.clear();
  for (CuredFinding& one : cured) {
    one.finding.is_stepless = timeline.steps().empty();
    one.finding.is_unpredicted = one.finding.saving.by_rank.empty();
    findings.push_back(std::move(one.finding));
  }
  return result;
}

void Explanation::Account::merge(Account&& other) {
  path.merge(other.path);
  later_path.merge(other.later_path);
  without_communication.merge(other.without_communication);
  for (const auto& [rank, ns] : other.times_alone) times_alone[rank] += ns;
  std::ranges::move(other.consumers, std::back_inserter(consumers));
  without_batch_waits.merge(other.without_batch_waits);
  changed.merge(other.changed);
  changed_communication.merge(other.changed_communication);
  changed_without_batch_waits.merge(other.changed_without_batch_waits);
}

void Explanation::merge(Explanation&& other) {
  contradictions += other.contradictions;
  matched.merge(other.matched);
  in_steps_.merge(std::move(other.in_steps_));
  without_steps_.merge(std::move(other.without_steps_));
  has_what_if_ |= other.has_what_if_;
  std::ranges::move(other.workers_, std::back_inserter(workers_));
  workers_ns_ += other.workers_ns_;
  workers_busy_ns_ += other.workers_busy_ns_;
  workers_added_ns_ += other.workers_added_ns_;
}

// The batch comes from a worker that is busy while the program waits, so the busiest stands for it.
std::map<std::pair<Part, Part>, std::int64_t> Explanation::behind_batch_waits() const {
  std::multimap<std::pair<std::string_view, std::int64_t>, const Worker*> by_parent;
  for (const Worker& worker : workers_) by_parent.insert({{worker.host, worker.parent}, &worker});
  std::map<std::pair<Part, Part>, std::int64_t> behind;
  for (const Consumer& consumer : account().consumers) {
    const auto [first, last] = by_parent.equal_range({consumer.host, consumer.pid});
    for (const BatchWait& wait : consumer.waits) {
      if (wait.is_in_first_step && leaves_out_first_steps) continue;
      std::map<Part, std::int64_t> busiest;
      std::int64_t most_ns = 0;
      for (auto at = first; at != last; ++at) {
        const Worker& worker = *at->second;
        auto parts = worker.course->between(wait.start - worker.base_ns, wait.end - worker.base_ns);
        std::int64_t busy_ns = 0;
        for (const auto& [part, ns] : parts) busy_ns += ns;
        if (busy_ns <= most_ns) continue;
        most_ns = busy_ns;
        busiest = std::move(parts);
      }
      for (const auto& [part, ns] : busiest) {
        if (part.name != kManySmallParts && part.cause != Cause::Unknown)
          behind[{wait.part, {Cause::Data, part.name, part.source, part.function}}] += ns;
      }
    }
  }
  return behind;
}

Path Explanation::path_through_workers() const {
  Path path = shown_path();
  for (const auto& [parts, ns] : behind_batch_waits()) path.move(parts.first, parts.second, ns);
  return path;
}

std::int64_t Explanation::for_job(const Saving& saving, const TimesAlone& times) const {
  const std::int64_t ns = saving.for_job(times);
  return leaves_out_first_steps ? std::llround(static_cast<double>(ns) * saving.later_share()) : ns;
}

void Explanation::complete(std::vector<Finding>& findings, std::optional<std::int64_t> transfer_ns) const {
  const Account& own = account();
  const TimesAlone times = transfer_ns ? own.times_alone : TimesAlone{};
  const bool has_steps = own.path.steps != 0;
  std::erase_if(findings, [&](const Finding& finding) {
    return has_steps && finding.is_stepless && is_from_path(finding.fault);
  });
  for (Finding& finding : findings) {
    if (finding.fault == Fault::Straggler && finding.rank && !times.empty()) {
      const double shown =
          static_cast<double>(shown_path().steps + 1) / static_cast<double>(own.path.steps + 1);
      const auto ns = static_cast<double>(saving_without_straggler(times, *finding.rank));
      finding.saving_ns = std::min<std::int64_t>(std::llround(ns * shown), shown_path().total_ns);
    } else if (!finding.saving.by_rank.empty()) {
      finding.saving_ns =
          has_steps && finding.is_stepless ? 0 : std::max<std::int64_t>(for_job(finding.saving, times), 0);
    }
    if (finding.fault == Fault::ExposedCommunication && transfer_ns)
      finding.saving_ns = std::min(finding.saving_ns, transfer_ns);
    // A first compilation cannot be saved.
    if (finding.fault == Fault::Recompile)
      finding.saving_ns = std::min(finding.saving_ns, std::optional(finding.cost_ns));
  }

  std::map<Part, std::int64_t> in_workers;
  for (const auto& [parts, ns] : behind_batch_waits())
    in_workers[{Cause::Data, parts.second.function, parts.second.source, parts.second.function}] += ns;
  if (in_workers.empty()) return;
  const auto& [part, ns] = *ranked(in_workers, std::identity{}).front();
  if (part.source.empty() || ns < std::max(shown_path().total_ns / kStallShare, kShortestStallNs)) return;
  const auto wait = std::ranges::find(findings, Fault::DataWait, &Finding::fault);
  if (wait != findings.end())
    wait->detail = fmt::format("Meanwhile its workers are mostly in {} at {}", part.function,
                               without_folders(part.source));
  Finding& stall = findings.emplace_back();
  stall.fault = Fault::HostStall;
  stall.source = part.source;
  stall.function = part.function;
  stall.subject = fmt::format("The host waits for a DataLoader's worker, which is in {},", part.function);
  stall.count = std::max<std::uint64_t>(own.path.steps, 1);
  stall.cost_ns = ns;
  stall.saving_ns = std::clamp<std::int64_t>(for_job(own.without_batch_waits, times), 0, ns);
}

std::optional<Prediction> Explanation::prediction(std::optional<std::int64_t> transfer_ns) const {
  if (!has_what_if_) return {};
  const Account& own = account();
  const TimesAlone times = transfer_ns ? own.times_alone : TimesAlone{};
  const std::int64_t before = shown_path().total_ns;
  std::int64_t in_communication = for_job(own.changed_communication, times);
  // Where ranks take turns at coming last, even the one that waits least has waited.
  if (const std::int64_t all = for_job(own.without_communication, times); transfer_ns && all > *transfer_ns)
    in_communication = std::llround(static_cast<double>(in_communication) / static_cast<double>(all) *
                                    static_cast<double>(*transfer_ns));
  std::int64_t after = before - for_job(own.changed, times) - in_communication;
  if (workers_added_ns_ != 0) {
    // The steps take as long as the workers need for their batches, or as the program needs by itself.
    const auto busy = static_cast<double>(workers_busy_ns_);
    const bool is_loader_bound = for_job(own.without_batch_waits, times) > before / kLoaderBoundShare;
    const double load = is_loader_bound ? 1 : busy / static_cast<double>(workers_ns_);
    const double for_batches = static_cast<double>(before) * load * (1 + workers_added_ns_ / busy);
    if (is_loader_bound) after = before - for_job(own.changed_without_batch_waits, times) - in_communication;
    after = std::max(
        after, static_cast<std::int64_t>(std::min(for_batches, static_cast<double>(trace::kLongestSpan))));
  }
  return Prediction{before, std::max<std::int64_t>(after, 0)};
}

}  // namespace kerntap::analysis
