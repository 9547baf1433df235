// The collector's thread that samples the silent threads of all processes. Reading a process can block, so no
// other thread ever waits for a read without a deadline.
#pragma once

#include <thread>

#include "collect/clock.hpp"
#include "collect/sampling/permissions.hpp"
#include "collect/sampling/sample_log.hpp"
#include "options/options.hpp"

namespace kerntap::collect {

// Why `options` ask for no samples, or nothing.
std::string why_not_sampled(const options::Options& options);

class Sampler {
 public:
  struct Subject;
  // A process is sampled for as long as this lives. It belongs to the main thread.
  class Ticket {
   public:
    Ticket(Sampler& sampler, int pid, std::shared_ptr<wire::Area> area, const options::Options& at_launch);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() { stop(); }

    // The process has begun a segment.
    void follow(wire::Epoch epoch, wire::Ticks begin, const options::Options& options);
    void note_progress(wire::Ticks moment);
    // For a dump: every thread is looked at, whether it is due or not.
    void look_at_all();
    void stop();

    [[nodiscard]] const std::shared_ptr<SampleLog>& log() const { return log_; }

   private:
    Sampler& sampler_;
    std::shared_ptr<SampleLog> log_ = std::make_shared<SampleLog>();
    std::shared_ptr<Subject> subject_;  // null if it cannot be sampled
    bool follows_flight_ = false;
  };

  explicit Sampler(const Clock& clock);
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  ~Sampler();

 private:
  struct Shared;

  static void serve(const std::shared_ptr<Shared>& shared);

  const Clock& clock_;
  std::optional<Permissions> permissions_;
  std::shared_ptr<Shared> shared_;
  std::thread thread_;
};

}  // namespace kerntap::collect
