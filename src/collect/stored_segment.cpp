#include "collect/stored_segment.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "support/text.hpp"

namespace kerntap::collect {
namespace {

constexpr std::size_t kMostHeldBlocks = 64;
// A flight recorder keeps the four segments of its window, one before them, and the open one.
constexpr std::uint64_t kSegmentsOnDisk = 6;

struct Tally {
  std::uint64_t events = 0;
  std::uint64_t signs_of_progress = 0;
  std::uint32_t open_spans = 0;
  bool has_gpu_work = false;

  void count(const wire::Header& record) {
    const auto span = static_cast<wire::Span>(record.variant);
    const bool is_begin = record.kind == wire::Kind::Begin;
    const bool is_idling = is_begin && (span == wire::Span::Resumed || span == wire::Span::RuntimePoll ||
                                        span == wire::Span::DriverPoll);
    const auto is_gpu = [&](wire::GpuActivity activity) {
      return record.kind == wire::Kind::GpuWork && record.variant == static_cast<std::uint8_t>(activity);
    };
    const bool is_overhead = is_gpu(wire::GpuActivity::Overhead);
    // CUPTI reports a poll of finished work as a sync. A real wait shows by its call.
    const bool is_sync = is_gpu(wire::GpuActivity::Sync);
    if (wire::is_event(record.kind)) ++events;
    if (wire::is_event(record.kind) && !is_idling && !is_overhead && !is_sync) ++signs_of_progress;
    if (is_begin && span != wire::Span::Mark) ++open_spans;
    if (record.kind == wire::Kind::End && open_spans > 0) --open_spans;
    has_gpu_work |= record.kind == wire::Kind::GpuWork && !is_overhead;
  }
};

}  // namespace

Segment::Segment(Run& run, const std::string& process, const wire::SegmentInfo& info, wire::Epoch epoch,
                 std::function<wire::Facts()> facts)
    : run_(run), name_{process, info.cycle, epoch}, begin_ticks_(info.begin_ticks), facts_(std::move(facts)) {
  name_.cycle = run.is_flight_recorder() ? 0 : std::max(name_.cycle, 1U);
}

bool Segment::add(const wire::BlockHeader& block, wire::Bytes bytes) {
  const bool follows_spans = run_.is_flight_recorder() && block.role != wire::Role::Gpu;
  Tally tally;
  if (follows_spans) tally.open_spans = open_spans_[block.writer];
  is_damaged_ |=
      !wire::for_each_record(bytes, [&](const wire::Header& record, wire::Bytes) { tally.count(record); });
  if (follows_spans) open_spans_[block.writer] = block.is_last != 0 ? 0 : tally.open_spans;
  has_gpu_work_ |= tally.has_gpu_work;

  if (!file_ && tally.events == 0 && held_.size() < kMostHeldBlocks) {
    held_.emplace_back(block, std::string(bytes.data(), bytes.size()));
    return false;
  }
  if (!file_) open_file();
  store(block, bytes, tally.events);
  return tally.signs_of_progress > 0;
}

void Segment::open_file() {
  const std::uint64_t max_size = run_.options_for(name_.cycle).max_size;
  file_.emplace(run_.recordings() / name_.file_name(),
                run_.is_flight_recorder() ? max_size / kSegmentsOnDisk : max_size);
  write_facts(name_.cycle);
  file_->add_clock(run_.clock.first_point());
  file_->add_clock(run_.clock.point());
  file_->set_status(with_own_part({}));
  for (const auto& [block, bytes] : std::exchange(held_, {})) store(block, bytes, 0);
}

void Segment::store(const wire::BlockHeader& block, wire::Bytes bytes, std::uint64_t events) {
  if (file_->add_records(block, bytes)) return;
  dropped_ += events;
  if (stopped_ticks_ != 0) return;
  stopped_ticks_ = run_.clock.ticks();
  report_trouble();
}

void Segment::report_trouble() {
  if (!file_->failure().empty()) {
    run_.warn(file_->failure() + "; this cycle's recording stops here and the program goes on",
              "write failure");
  } else if (file_->is_full()) {
    const auto limit = static_cast<double>(run_.options_for(name_.cycle).max_size);
    run_.warn(fmt::format("a cycle's recording reached {} and stops there; --max-size raises the limit",
                          readable_size(limit)));
  }
}

void Segment::write_facts(std::uint32_t cycle) {
  const options::Options& options = run_.options_for(cycle);
  wire::Facts facts = facts_();
  facts.host = run_.host;
  facts.run = run_.id;
  facts.base_ns = run_.clock.base_ns();
  if (options.output != run_.options.output) facts.output = options.output;
  facts.trace_id = options.trace_id;
  facts.keep_last_ns = run_.options.settings.flight.keep_last_ns;
  facts.perfetto = options.format == options::Format::Perfetto ? 1 : 0;
  facts.accumulate = run_.options.accumulate && !run_.is_flight_recorder() ? 1 : 0;
  facts.shapes = options.settings.content.shapes ? 1 : 0;
  facts.stacks = options.settings.content.stacks != wire::Stacks::None ? 1 : 0;
  facts.memory = options.settings.content.memory ? 1 : 0;
  file_->add_facts(facts);
}

wire::Status Segment::with_own_part(wire::Status status) const {
  status.begin_ticks = begin_ticks_;
  status.dropped += dropped_;
  if (is_damaged_) status.losses |= wire::kDamaged;
  if (stopped_ticks_ != 0 && !run_.is_flight_recorder()) {
    status.end = file_->is_full() ? wire::EndReason::MaxSize : wire::EndReason::WriteFailed;
    status.end_ticks = std::min(status.end_ticks, stopped_ticks_);
  }
  return status;
}

void Segment::checkpoint(const wire::Status& status) {
  if (!file_) return;
  write_facts(name_.cycle);
  if (stopped_ticks_ == 0) file_->add_clock(run_.clock.point());
  file_->set_status(with_own_part(status));
  report_trouble();
}

std::optional<std::filesystem::path> Segment::seal(const wire::Status& status, std::uint32_t cycle,
                                                   bool even_if_empty) {
  if (!file_ && (even_if_empty || status.dropped != 0)) open_file();
  if (!file_) return std::nullopt;
  write_facts(cycle);
  file_->add_clock(run_.clock.point());
  file_->seal(with_own_part(status));
  report_trouble();
  return file_->exists() ? std::optional(file_->path()) : std::nullopt;
}

void Segment::discard() {
  if (file_) unlink(file_->path().c_str());
  file_.reset();
}

}  // namespace kerntap::collect
