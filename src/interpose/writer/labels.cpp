#include "interpose/writer/labels.hpp"

#include <algorithm>
#include <mutex>
#include <new>

#include "interpose/host/manners.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::labels {
namespace {

struct Entry {
  wire::Labelled what;
  std::uint64_t key;
  wire::FixedText<240> name;
};

// When it is full, the oldest name gives way.
constinit std::array<Entry, 4096> entries{};
constinit std::size_t added = 0;
constinit std::mutex mutex;

std::span<Entry> in_use() { return std::span(entries).first(std::min(added, entries.size())); }

void write(std::span<const Entry> some) {
  if (Recorder recorder(Recorder::Purpose::Detail); recorder) {
    for (const Entry& entry : some) {
      recorder->write(wire::Label{.value = recorder->text(entry.name.data()), .key = entry.key}, entry.what);
    }
  }
}

}  // namespace

void set(wire::Labelled what, std::uint64_t key, std::string_view name) {
  if (thread_state() == nullptr) return;
  const std::lock_guard lock(mutex);
  const auto known = in_use();
  const auto found =
      std::ranges::find_if(known, [&](const Entry& entry) { return entry.what == what && entry.key == key; });
  Entry& entry = found != known.end() ? *found : entries[added++ % entries.size()];
  entry.what = what;
  entry.key = key;
  assign(entry.name, name);
  write({&entry, 1});
}

void repeat() {
  const std::lock_guard lock(mutex);
  if (added > 0) write(in_use());
}

void after_fork() {
  new (&mutex) std::mutex;
  added = 0;
}

}  // namespace kerntap::interpose::labels
