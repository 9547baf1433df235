// A verdict for a terminal, a pull request, a test report and a script.
#include <algorithm>

#include "analysis/compare/gate.hpp"
#include "support/json_text.hpp"

namespace kerntap::analysis {
namespace {

constexpr std::size_t kMostLines = 20;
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
std::string listed(const std::vector<std::string>& lines, std::string_view bullet, Quote quote) {
  std::string text;
  for (const std::string& line : std::span(lines).first(std::min(lines.size(), kMostLines))) {
    text += fmt::format("{}{}\n", bullet, quote(line));
  }
  if (lines.size() > kMostLines)
    text += fmt::format("{}... and {} more\n", bullet, lines.size() - kMostLines);
  return text;
}

}  // namespace

std::size_t Verdict::failures() const {
  std::size_t count = 0;
  for (const Check& check : checks) count += check.failures.size();
  return count;
}

std::string Verdict::headline() const {
  if (!error.empty()) return "could not check";
  return failures() == 0 ? "passed" : "FAILED with " + counted(failures(), "regression");
}

std::string Verdict::text() const {
  std::string text;
  for (const Check& check : checks) {
    if (!check.failures.empty())
      text += fmt::format("Regressions in {}\n{}\n", check.name, listed(check.failures, "  ", printable));
  }
  if (!notes.empty()) text += fmt::format("Notes\n{}\n", listed(notes, "  ", printable));
  return text + fmt::format("kerntap check: {}\n", headline());
}

std::string Verdict::markdown() const {
  std::string text = fmt::format("## kerntap check: {}\n", headline());
  if (!error.empty()) text += fmt::format("\n{}\n", code_span(error));
  for (const Check& check : checks) {
    if (!check.failures.empty())
      text +=
          fmt::format("\n### Regressions in {}\n\n{}", check.name, listed(check.failures, "- ", code_span));
  }
  if (!notes.empty()) text += fmt::format("\n### Notes\n\n{}", listed(notes, "- ", code_span));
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
  add("usable traces", error.empty() ? "" : fmt::format("<error message=\"{}\"/>", xml(error)));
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
  return JsonObject::document()
      .add("schema", kVerdictSchema)
      .add("passed", error.empty() && failures() == 0)
      .text_or_null("error", error)
      .list("checks", checks,
            [](const Check& check) {
              return JsonObject()
                  .add("name", check.name)
                  .list("failures", check.failures, json_string)
                  .text_or_null("skipped", check.skipped);
            })
      .list("notes", notes, json_string)
      .text();
}

}  // namespace kerntap::analysis
