// What a piece of time was spent on, numbered so that a piece stays small.
#pragma once

#include <unordered_map>
#include <vector>

#include "analysis/path/parts.hpp"
#include "analysis/walk/timeline.hpp"

namespace kerntap::analysis {

using LabelId = std::uint32_t;  // 0: unknown

// A thread as in HostVisit::thread, or an index into the timeline's streams.
struct Lane {
  std::uint32_t index = 0;
  bool is_stream = false;
  bool operator==(const Lane&) const = default;
};

struct Label {
  Cause cause = Cause::Unknown;
  Lane lane{};
  TextId name = 0;
  SiteId site = 0;
  ScopeId scope = 0;
  ModuleId module = 0;
  // Around a long gap that has no samples: lines, or else the names of spans.
  TextId before = 0;
  TextId after = 0;
  bool in_python = false;     // `name` is a Python call that the trace holds
  bool is_late = false;       // a wait before GPU work that is far too long for a launch
  bool awaits_batch = false;  // from a DataLoader's workers
  bool awaits_task = false;   // a worker with nothing to do

  bool operator==(const Label&) const = default;
};

class Labels {
 public:
  explicit Labels(const Timeline& timeline) : timeline_(timeline) { id({}); }

  LabelId id(const Label& label);
  const Label& operator[](LabelId id) const { return labels_[id]; }
  [[nodiscard]] LabelId size() const { return static_cast<LabelId>(labels_.size()); }
  [[nodiscard]] Part part(LabelId id) const;
  [[nodiscard]] const std::string& module_name(LabelId id) const {
    return timeline_.modules()[labels_[id].module].name;
  }

 private:
  struct Hash {
    std::size_t operator()(const Label& label) const noexcept;
  };

  [[nodiscard]] std::string name_of(const Label& label) const;

  const Timeline& timeline_;
  std::vector<Label> labels_;
  std::unordered_map<Label, LabelId, Hash> ids_;
};

}  // namespace kerntap::analysis
