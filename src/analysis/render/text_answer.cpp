#include "analysis/render/text_answer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/render/text_table.hpp"
#include "support/text.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kBarWidth = 30;
constexpr std::size_t kBriefRows = 3;
constexpr std::int64_t kSmallestShare = 100;  // of the path, for a finding or a cause to be shown

class Answer {
 public:
  Answer(const Summary& summary, const Terminal& terminal)
      : summary_(summary), terminal_(terminal), path_(summary.path()), findings_(summary.all_findings()) {
    small_findings_ = std::erase_if(findings_, [&](const Finding& finding) {
      return finding.saving_ns ? *finding.saving_ns < path_.total_ns / kSmallestShare
                               : finding.is_unpredicted;
    });
  }

  std::string in_full(std::size_t rows) {
    subject();
    step_time();
    prediction();
    causes();
    findings(rows);
    parts(rows);
    return std::move(text_);
  }

  std::string in_brief() {
    step_time();
    std::vector<std::string> shares;
    for (const auto& [cause, ns] : path_.by_cause()) {
      if (shares.size() < kBriefRows && ns * 20 >= path_.total_ns)
        shares.push_back(
            fmt::format("{} {}%", cause_in_words(cause), (100 * ns + path_.total_ns / 2) / path_.total_ns));
    }
    if (!shares.empty()) text_ += terminal_.wrapped("Went to:   ", fmt::to_string(fmt::join(shares, "; ")));
    for (const Finding& finding : std::span(findings_).first(std::min(findings_.size(), kBriefRows))) {
      const std::string where =
          finding.source.empty() ? "" : fmt::format(" See {}.", without_folders(finding.source));
      const std::string gain =
          finding.saving_ns
              ? fmt::format(" Saves up to {}.", percent_cell(*finding.saving_ns, path_.total_ns))
              : "";
      text_ += terminal_.wrapped("Finding:   ", fmt::format("{}.{}{}", finding.message(), where, gain));
    }
    return std::move(text_);
  }

 private:
  void title(std::string_view text) { text_ += '\n' + terminal_.styled(text, Style::Bold) + '\n'; }

  // Of one step, on average, if there are steps.
  [[nodiscard]] std::string each(std::int64_t ns) const {
    return time_cell(ns / static_cast<std::int64_t>(std::max<std::uint64_t>(path_.steps, 1)));
  }

  void subject() {
    std::vector<std::string> facts;
    const std::vector<std::string>& command = summary_.traces.front().info.command;
    facts.push_back(counted(summary_.traces.size(), "trace"));
    if (const std::size_t ranks = summary_.ranks().size(); ranks > 1) facts.push_back(counted(ranks, "rank"));
    if (path_.steps != 0) facts.push_back(counted(path_.steps, "step"));
    std::ranges::copy(summary_.gpu_models(), std::back_inserter(facts));
    if (!command.empty()) {
      std::string words(without_folders(command.front()));
      for (const std::string& word : std::span(command).subspan(1)) words.append(" ").append(word);
      text_ += terminal_.styled(elided(printable(words), terminal_.columns), Style::Bold) + '\n';
    }
    text_ += terminal_.wrapped("", fmt::to_string(fmt::join(facts, ", ")));
  }

  void step_time() {
    const std::vector<StepUsage> steps = summary_.all_steps();
    if (const auto times = step_times(steps)) {
      text_ += terminal_.wrapped(
          "Step time: ", fmt::format("median {}, 95th percentile {}, mean {}{}", time_cell(times->median_ns),
                                     time_cell(times->p95_ns), time_cell(times->mean_ns),
                                     times->count < steps.size() ? ", without step 0" : ""));
    } else if (path_.total_ns != 0) {
      text_ += terminal_.wrapped(
          "Time:      ", time_cell(path_.total_ns) + (summary_.traces.size() > 1 ? ", over all traces" : ""));
    }
  }

  void prediction() {
    const auto predicted = summary_.prediction();
    if (!predicted) return;
    const auto [before, after] = *predicted;
    title("What if");
    text_ += terminal_.wrapped(
        "  ", fmt::format("{} would take {} instead of {}, which is {} {}.",
                          path_.steps != 0 ? "The mean step" : "The run", each(after), each(before),
                          percent_cell(std::abs(before - after), before), after <= before ? "less" : "more"));
    if (summary_.totals.has_gpu_work())
      text_ += terminal_.wrapped("  ", "Kernels that would compete for the GPU are not modelled.");
  }

  void causes() {
    if (path_.total_ns == 0) return;
    title(path_.steps != 0 ? "Where the mean step goes" : "Where the time goes");
    const auto row = [&](std::string_view name, std::int64_t ns) {
      const double share = static_cast<double>(ns) / static_cast<double>(path_.total_ns);
      const std::size_t room = std::min(kBarWidth, terminal_.columns - 48);
      const std::string bar(static_cast<std::size_t>(std::lround(share * static_cast<double>(room))), '#');
      text_ += fmt::format("  {:<24}{:>9}{:>8}{}{}\n", name, each(ns), percent_cell(ns, path_.total_ns),
                           bar.empty() ? "" : "  ", terminal_.styled(bar, Style::Accent));
    };
    std::int64_t rest_ns = 0;
    for (const auto& [cause, ns] : path_.by_cause()) {
      if (ns >= path_.total_ns / kSmallestShare) {
        row(cause_in_words(cause), ns);
      } else {
        rest_ns += ns;
      }
    }
    if (rest_ns != 0) row("(the rest)", rest_ns);
  }

  void findings(std::size_t rows) {
    title(findings_.empty() ? "No findings." : "Findings");
    std::set<Fault> explained;
    for (std::size_t i = 0; i < std::min(rows, findings_.size()); ++i) {
      const Finding& finding = findings_[i];
      const std::string message = terminal_.wrapped(fmt::format("{:>3}. ", i + 1), finding.message() + '.');
      text_ += finding.fault == Fault::Hang ? terminal_.styled(message, Style::Alarm) : message;
      std::string where = place_in_words(finding.source, finding.function);
      if (finding.rank && summary_.ranks().size() > 1)
        where += fmt::format("{}rank {}", where.empty() ? "" : ", ", *finding.rank);
      if (!where.empty()) text_ += terminal_.wrapped("     Where:  ", where);
      if (finding.saving_ns) {
        text_ += terminal_.wrapped(
            "     Saves:  ", fmt::format("up to {} ({}{})", percent_cell(*finding.saving_ns, path_.total_ns),
                                         each(*finding.saving_ns), path_.steps != 0 ? " a step" : ""));
      }
      if (explained.insert(finding.fault).second)
        text_ += terminal_.wrapped("     Remedy: ", finding.remedy());
    }
    if (findings_.size() > rows)
      text_ += fmt::format("  ... and {} more (see --top)\n", findings_.size() - rows);
    if (small_findings_ != 0)
      text_ += fmt::format("  {} too small to list {} in --json.\n", counted(small_findings_, "finding"),
                           small_findings_ == 1 ? "is" : "are");
  }

  void parts(std::size_t rows) {
    TextTable table("Critical path", {"cause", path_.steps != 0 ? "per step" : "time", "share"});
    const auto ranked_parts = path_.ranked_parts();
    std::int64_t rest_ns = path_.total_ns;
    for (const auto& [part, ns] : std::span(ranked_parts).first(std::min(rows, ranked_parts.size()))) {
      const bool names_its_line = part.name.find(without_folders(part.source)) != std::string::npos;
      const std::string where = names_its_line ? "" : fmt::format(" at {}", without_folders(part.source));
      table.add(short_name(part.name) + where,
                {std::string(cause_key(part.cause)), each(ns), percent_cell(ns, path_.total_ns)});
      rest_ns -= ns;
    }
    if (ranked_parts.size() > rows)
      table.add(fmt::format("... and {} more (see --top)", ranked_parts.size() - rows),
                {"", each(rest_ns), percent_cell(rest_ns, path_.total_ns)});
    text_ += table.text(terminal_);
  }

  const Summary& summary_;
  const Terminal& terminal_;
  Path path_;
  std::vector<Finding> findings_;
  std::size_t small_findings_ = 0;
  std::string text_;
};

}  // namespace

std::string text_answer(const Summary& summary, std::size_t rows, const Terminal& terminal) {
  return Answer(summary, terminal).in_full(rows);
}

std::string brief_answer(const Summary& summary, const Terminal& terminal) {
  return Answer(summary, terminal).in_brief();
}

}  // namespace kerntap::analysis
