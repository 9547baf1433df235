// One thread's silence. Each look at the thread stands for the time up to halfway to its neighbours, and the
// first and the last stand for the rest of the silence.
#pragma once

#include "collect/sampling/observer.hpp"

namespace kerntap::collect {

class Silence {
 public:
  // No look stands for more than `reach` ticks that nobody saw.
  Silence(SampleLog& log, wire::Epoch epoch, std::uint32_t tid, wire::Ticks begin, wire::Ticks reach)
      : log_(log),
        epoch_(epoch),
        tid_(tid),
        reach_(reach),
        begin_(begin),
        logged_(begin),
        looked_(begin),
        steady_since_(begin) {}

  // `changed_at` is when the thread left its last state, where more is known than that it was since the last
  // look.
  void see(wire::Ticks now, Observer::Look look, std::optional<wire::Ticks> changed_at);
  // The thread has not run since the last look.
  void see_unchanged(wire::Ticks now);
  // The thread made an event at `moment`.
  void end(wire::Ticks moment);
  // Leaves the time before `moment` without a sample.
  void skip_to(wire::Ticks moment);

  [[nodiscard]] bool is_blocked() const { return last_ && last_->sighting.state != wire::SeenAs::Running; }
  [[nodiscard]] bool was_seen() const { return last_.has_value(); }
  [[nodiscard]] wire::Ticks begin() const { return begin_; }
  [[nodiscard]] wire::Ticks looked() const { return looked_; }
  [[nodiscard]] wire::Ticks steady_since() const { return steady_since_; }

 private:
  void log_until(wire::Ticks moment);

  SampleLog& log_;
  wire::Epoch epoch_;
  std::uint32_t tid_;
  wire::Ticks reach_;
  wire::Ticks begin_;
  wire::Ticks logged_;  // what lies before is in the log, or never will be
  wire::Ticks looked_;
  wire::Ticks steady_since_;
  wire::Ticks stack_seen_ = 0;
  std::optional<Observer::Look> last_;
};

}  // namespace kerntap::collect
