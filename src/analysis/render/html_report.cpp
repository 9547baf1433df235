#include "analysis/render/renderings.hpp"
#include "page_text.hpp"
#include "support/json_text.hpp"

namespace kerntap::analysis {
namespace {

// Each path as [nanoseconds, frames shared with the path before, its other frames...].
std::string flame_json(const Flame& flame) {
  const std::vector<std::string> none;
  const std::vector<std::string>* previous = &none;
  return JsonObject()
      .add("of", flame.gpu.empty() ? "host" : "GPU")
      .list("paths", flame.shown(),
            [&](const auto& entry) {
              const auto& [path, ns] = entry;
              auto own = std::ranges::mismatch(path, *std::exchange(previous, &path)).in1;
              std::string text = fmt::format("[{},{}", ns, own - path.begin());
              for (; own != path.end(); ++own) text += ',' + json_string(*own);
              return text + ']';
            })
      .text();
}

}  // namespace

std::string html_report(const Summary& summary, const std::vector<std::string>& warnings) {
  constexpr std::string_view kSlot = "REPORT_DATA";
  const std::size_t slot = kPageText.find(kSlot);
  std::string page(kPageText.substr(0, slot));
  // With no '<' in it, no name can end the script element. The page shows names only as text nodes.
  for (const char byte : JsonObject()
                             .raw("report", json_report(summary, warnings))
                             .raw("flame", flame_json(summary.flame))
                             .text()) {
    if (byte == '<') {
      page += "\\u003c";
    } else {
      page += byte;
    }
  }
  return page += kPageText.substr(slot + kSlot.size());
}

}  // namespace kerntap::analysis
