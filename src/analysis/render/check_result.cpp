// A verdict for a terminal, a pull request, a test report and a script.
#include <algorithm>

#include "analysis/compare/gate.hpp"
#include "support/json_text.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kMostLines = 20;
constexpr std::size_t kMostLinesOfOneRegression = 6;
constexpr int kVerdictSchema = 1;

std::string xml(std::string_view text) {
  std::string result;
  for (const char byte : printable(text)) {
    if (std::string_view("<>&\"'").find(byte) == std::string_view::npos) {
      result += byte;
    } else {
      result += fmt::format("&#{};", static_cast<int>(byte));
    }
  }
  return result;
}

// Nothing is markup inside a code span whose fence is longer than any in the text.
std::string code_span(std::string_view text) {
  const std::string fence(std::ranges::count(text, '`') + 1, '`');
  return fmt::format("{0} {1} {0}", fence, printable(text));
}

template <class Quote>
std::string listed(const std::vector<std::string>& lines, std::string_view bullet, Quote quote,
                   std::size_t most = kMostLines) {
  std::string text;
  for (const std::string& line : std::span(lines).first(std::min(lines.size(), most))) {
    text += fmt::format("{}{}\n", bullet, quote(line));
  }
  if (lines.size() > most) text += fmt::format("{}... and {} more\n", bullet, lines.size() - most);
  return text;
}

std::vector<std::string> messages(const Regression& regression) {
  std::vector<std::string> all;
  all.reserve(regression.failures.size());
  for (const Failure& failure : regression.failures) all.push_back(failure.change.message);
  return all;
}

std::vector<std::string> failed_checks(const Regression& regression) {
  std::vector<std::string> names;
  for (const Failure& failure : regression.failures) {
    if (std::ranges::find(names, failure.check) == names.end()) names.push_back(failure.check);
  }
  return names;
}

struct Section {
  std::string title;
  std::string lines;
};

// What the terminal and Markdown both show.
template <class Quote>
std::vector<Section> sections(const Verdict& verdict, std::string_view bullet, Quote quote) {
  std::vector<Section> all;
  const std::size_t shown = std::min(verdict.regressions.size(), kMostLines);
  for (const Regression& regression : std::span(verdict.regressions).first(shown)) {
    all.push_back({fmt::format("Regression{} in {}",
                               regression.source.empty() ? "" : " at " + quote(regression.source) + ",",
                               fmt::join(failed_checks(regression), ", ")),
                   listed(messages(regression), bullet, quote, kMostLinesOfOneRegression)});
  }
  if (shown < verdict.regressions.size()) {
    all.push_back({"Smaller regressions", fmt::format("{}{} more, which --json lists\n", bullet,
                                                      verdict.regressions.size() - shown)});
  }
  if (!verdict.notes.empty()) all.push_back({"Notes", listed(verdict.notes, bullet, quote)});
  if (!verdict.doubts.empty()) all.push_back({"Notes on the machine", listed(verdict.doubts, bullet, quote)});
  return all;
}

}  // namespace

std::string Verdict::headline() const {
  if (!error.empty()) return "could not check";
  if (!regressions.empty()) return "FAILED with " + counted(regressions.size(), "regression");
  if (slower_all_over) return "passed, but everything is slower, as on a slower machine";
  return too_noisy ? "passed, but some times were too noisy to judge" : "passed";
}

std::string Verdict::text() const {
  std::string text;
  for (const auto& [title, lines] : sections(*this, "  ", printable))
    text += fmt::format("{}\n{}\n", title, lines);
  return text + fmt::format("kerntap check: {}\n", headline());
}

std::string Verdict::markdown() const {
  std::string text = fmt::format("{}{}\n", kMarkdownStart, headline());
  if (!error.empty()) text += fmt::format("\n{}\n", code_span(error));
  for (const auto& [title, lines] : sections(*this, "- ", code_span))
    text += fmt::format("\n### {}\n\n{}", title, lines);
  return text;
}

std::string Verdict::junit() const {
  std::string cases;
  int tests = 0;
  const auto add = [&](std::string_view name, const std::string& content) {
    cases += fmt::format("  <testcase classname=\"kerntap\" name=\"{}\">{}</testcase>\n", name, content);
    ++tests;
  };
  int failed = 0;
  int skipped = 0;
  const std::string output = doubts.empty() ? "" : "<system-out>" + listed(doubts, "", xml) + "</system-out>";
  add("usable traces", error.empty() ? output : fmt::format("<error message=\"{}\"/>", xml(error)));
  for (const Check& check : checks) {
    std::string content;
    if (!check.failures.empty()) {
      content = fmt::format("<failure message=\"{}\">{}</failure>", xml(check.failures.front()),
                            listed(check.failures, "", xml));
      ++failed;
    } else if (!check.skipped.empty()) {
      content = fmt::format("<skipped message=\"{}\"/>", xml(check.skipped));
      ++skipped;
    }
    add(check.name, content);
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
      "<testsuite name=\"kerntap check\" tests=\"{}\" failures=\"{}\" errors=\"{}\" "
      "skipped=\"{}\">\n{}</testsuite>\n",
      tests, failed, error.empty() ? 0 : 1, skipped, cases);
}

std::string Verdict::json() const {
  std::vector<std::string> all_notes = doubts;
  all_notes.insert(all_notes.end(), notes.begin(), notes.end());
  return JsonObject::document()
      .add("schema", kVerdictSchema)
      .add("passed", error.empty() && regressions.empty())
      .text_or_null("error", error)
      .list("checks", checks,
            [](const Check& check) {
              return JsonObject()
                  .add("name", check.name)
                  .list("failures", check.failures, json_string)
                  .text_or_null("skipped", check.skipped);
            })
      .list("regressions", regressions,
            [](const Regression& regression) {
              return JsonObject()
                  .text_or_null("source", regression.source)
                  .text_or_null("module", regression.module)
                  .list("checks", failed_checks(regression), json_string)
                  .list("failures", messages(regression), json_string);
            })
      .add("slower_all_over", slower_all_over)
      .add("too_noisy", too_noisy)
      .list("notes", all_notes, json_string)
      .text();
}

}  // namespace kerntap::analysis
