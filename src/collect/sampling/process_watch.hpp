// Decides which of one process's threads are silent, and when to look at each. It belongs to the sampler's
// thread.
#pragma once

#include <map>

#include "collect/sampling/chunk_watch.hpp"
#include "collect/sampling/silence.hpp"

namespace kerntap::collect {

struct SamplingPlan {
  wire::Epoch epoch = 0;  // the segment that is being recorded; 0 for all of a flight recorder's
  wire::Ticks begin = 0;
  std::int64_t period_ns = 0;  // 0: do not sample
  std::int64_t keep_last_ns = 0;
  wire::Content content{};

  bool operator==(const SamplingPlan&) const = default;
};

// The clock of the processes, and how fast it goes.
struct Pace {
  bool uses_counter = false;
  double ticks_per_ns = 1;

  [[nodiscard]] wire::Ticks now() const { return wire::read_ticks(uses_counter); }
  [[nodiscard]] wire::Ticks ticks(std::int64_t ns) const {
    return static_cast<wire::Ticks>(std::min(static_cast<double>(ns) * ticks_per_ns, 0x1p62));
  }
  [[nodiscard]] std::int64_t ns(wire::Ticks ticks) const {
    return static_cast<std::int64_t>(static_cast<double>(ticks) / ticks_per_ns);
  }
};

class ProcessWatch {
 public:
  ProcessWatch(int pid, const wire::Area& area, SampleLog& log, std::string cpu_clock_refusal)
      : pid_(pid), log_(log), chunks_(area), observer_(pid, area, log, std::move(cpu_clock_refusal)) {}

  // Does what is due. `progress` is when the process last had an event. Returns how many periods may
  // pass until the next visit.
  std::int64_t visit(const SamplingPlan& plan, const Pace& pace, wire::Ticks progress);
  // Between cycles. Gives back every descriptor.
  void rest();

 private:
  struct Thread : ObservedThread {
    using ObservedThread::ObservedThread;

    std::optional<ChunkWatch::Growth> written;  // the latest
    wire::Ticks noticed = 0;                    // when that was found, or else the thread itself
    std::optional<wire::Span> inside;           // the span that it began last, if it has done nothing since
    std::optional<Silence> silence;
    wire::Ticks due = 0;
    std::optional<SchedulerCounts> counts;  // at the last look, if it was blocked then
    std::optional<bool> is_kerntaps;
  };

  Thread& thread(std::uint32_t tid);
  void note_growth(const ChunkWatch::Growth& growth);
  wire::Ticks time_between_listings();
  void list_threads();
  void survey_python();
  void trim_log(wire::Ticks progress);
  [[nodiscard]] bool is_wanted(const Thread& thread);
  void begin_silence(Thread& thread);
  void attend(Thread& thread);
  void attend_for_dump(Thread& thread, wire::Ticks moment);
  bool look(Thread& thread, bool is_for_dump);
  [[nodiscard]] bool is_calm(const Thread& thread) const;
  [[nodiscard]] std::int64_t periods_until_next(const Thread& thread) const;

  int pid_;
  SampleLog& log_;
  ChunkWatch chunks_;
  Observer observer_;
  SamplingPlan plan_;
  Pace pace_;
  wire::Ticks now_ = 0;
  wire::Ticks period_ = 0;
  wire::Ticks listed_ = 0;
  wire::Ticks surveyed_ = 0;
  wire::Ticks trimmed_ = 0;
  std::map<std::uint32_t, Thread> threads_;
  std::int64_t blocked_count_ = 0;
};

}  // namespace kerntap::collect
