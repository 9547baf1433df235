// One profiled process, from its greeting to its last recording. An exec begins a new one.
#pragma once

#include <deque>
#include <map>

#include "collect/chunk_reader.hpp"
#include "collect/flight_window.hpp"
#include "collect/shared_area.hpp"
#include "collect/stored_segment.hpp"

namespace kerntap::collect {

bool has_gpu_driver();

// How a process ended, as far as is known.
struct Ending {
  bool by_exec = false;
  int signal = 0;
};

class Process {
 public:
  // `parent` is its nearest ancestor that has joined, if any. Throws Error.
  Process(Run& run, int pid, std::uint32_t serial, Process* parent, bool was_forked);

  // Moves what the process has published to disk, and hands sealed cycles to the exporter. True if there was
  // much of it.
  bool drain(std::int64_t now_ns);
  // The last call. A flight recorder's window becomes `dump_cycle`, or is thrown away if that is 0.
  void finish(const Ending& ending, std::uint32_t dump_cycle);

  void post(const wire::Command& command);
  [[nodiscard]] bool has_taken_commands() const;
  void dump(std::uint32_t cycle, wire::EndReason reason);
  [[nodiscard]] bool owes_dump() const { return dump_cycle_ != 0; }

  // What it should be told of its parent's cycles, if that is news.
  std::optional<wire::Command> news_of_parent();
  // Must be called before `other` is destroyed.
  void forget_parent(const Process& other) {
    if (parent_ == &other) parent_ = nullptr;
  }

  SharedArea& area() { return area_; }
  [[nodiscard]] const wire::Area& shared() const { return *area_; }
  [[nodiscard]] int pid() const { return pid_; }
  [[nodiscard]] std::uint32_t serial() const { return serial_; }

  [[nodiscard]] std::uint32_t newest_cycle() const { return newest_cycle_; }
  [[nodiscard]] bool has_unsealed_segment() const { return !segments_.empty(); }
  [[nodiscard]] bool has_recorded() const { return has_recorded_; }
  // When the host last had an event, and when GPU records last came.
  [[nodiscard]] std::int64_t progress_ns() const { return progress_ns_; }
  [[nodiscard]] std::int64_t gpu_progress_ns() const { return gpu_progress_ns_; }
  [[nodiscard]] bool exited_cleanly() const { return area_->exited != 0 && area_->exit_status == 0; }
  // "traced", or why not.
  [[nodiscard]] std::string gpu_state() const;

 private:
  void find_new_segments();
  void take_chunks(ChunkReader::Scope scope);
  void take_notes();
  void pass_on_commands();
  [[nodiscard]] wire::Facts facts() const;
  [[nodiscard]] wire::Status status_of(wire::Epoch epoch) const;
  void seal(wire::Epoch epoch, const wire::Status& status);
  void submit(ExportJob job);
  [[nodiscard]] bool is_worker() const;
  void keep_in_window(Segment& segment, const wire::Status& status);

  Run& run_;
  int pid_;
  std::uint32_t serial_;
  Process* parent_;
  bool has_had_parent_;
  std::int32_t parent_rank_;
  bool was_forked_;
  std::string name_;
  std::vector<std::string> command_;
  SharedArea area_;
  ChunkReader reader_;

  std::map<wire::Epoch, Segment> segments_;
  wire::Epoch next_epoch_ = wire::kFirstEpoch;
  std::uint32_t newest_cycle_ = 0;
  std::vector<std::filesystem::path> kept_;  // for all-cycles/
  std::vector<ExportJob> workers_jobs_;
  FlightWindow window_;
  std::uint32_t dump_cycle_ = 0;

  std::deque<wire::Command> unsent_;
  std::uint32_t commands_posted_ = 0;
  std::optional<std::uint32_t> followed_cycle_;
  std::vector<std::string> notes_;
  std::size_t chunks_freed_ = 0;
  bool has_recorded_ = false;
  bool has_gpu_work_ = false;
  std::int64_t gpu_progress_ns_ = 0;
  std::int64_t progress_ns_ = 0;
  wire::Ticks progress_ticks_ = 0;
  std::int64_t full_drain_ns_ = 0;
  std::int64_t checkpoint_ns_ = 0;
};

}  // namespace kerntap::collect
