#include "interpose/writer/notes.hpp"

#include <mutex>
#include <new>

#include "interpose/host/manners.hpp"

namespace kerntap::interpose::notes {
namespace {

struct State {
  std::mutex mutex;
  wire::Area* area = nullptr;
};
constinit State state;

}  // namespace

void write_to(wire::Area* area) { new (&state) State{.mutex = {}, .area = area}; }

void add(std::string_view text) {
  if (state.area == nullptr) return;
  const SignalsBlocked blocked;
  const std::lock_guard lock(state.mutex);
  wire::Area& area = *state.area;
  const std::uint32_t count = area.note_count.load();
  if (count >= wire::kMaxNotes) return;
  text = text.substr(0, sizeof(wire::NoteText) - 1);
  for (std::uint32_t index = 0; index < count; ++index) {
    const std::string_view known(area.notes[index].data(), sizeof(wire::NoteText));
    if (known.starts_with(text) && known[text.size()] == '\0') return;
  }
  assign(area.notes[count], count + 1 < wire::kMaxNotes ? text : "a process has more warnings than these");
  area.note_count.store(count + 1);
}

}  // namespace kerntap::interpose::notes
