#include "collect/sampling/chunk_watch.hpp"

#include <algorithm>
#include <utility>

namespace kerntap::collect {
namespace {

std::optional<ChunkWatch::Moment> moment_of(const wire::Header& header, wire::Bytes record) {
  switch (header.kind) {
    case wire::Kind::Begin:
      return ChunkWatch::Moment{wire::load<wire::Begin>(record).time,
                                static_cast<wire::Span>(header.variant)};
    case wire::Kind::End:
      return ChunkWatch::Moment{wire::load<wire::End>(record).time};
    case wire::Kind::Memory:
      return ChunkWatch::Moment{wire::load<wire::Memory>(record).time};
    default:
      return std::nullopt;
  }
}

}  // namespace

// A chunk that the collector has freed keeps its description until a writer claims it, so it counts too.
const std::vector<ChunkWatch::Growth>& ChunkWatch::scan() {
  growths_.clear();
  next_sequence_ = area_.next_sequence.load();
  seen_.resize(std::clamp<std::size_t>(area_.chunks_used.load(), seen_.size(), wire::kMaxChunks));
  for (std::uint32_t index = 0; index < seen_.size(); ++index) {
    const wire::ChunkInfo& info = area_.chunk_infos[index];
    if (info.state.load(std::memory_order_acquire) == wire::ChunkState::Claimed) continue;
    const Seen now{info.sequence, info.length.load(std::memory_order_acquire)};
    const Seen before = std::exchange(seen_[index], now);
    const std::uint32_t from = before.sequence == now.sequence ? before.length : 0;
    if (now.length > from && now.length <= wire::kChunkSize && info.role != wire::Role::Gpu && info.tid != 0)
      growths_.push_back({info.tid, info.epoch, now.sequence, index, from, now.length});
  }
  std::ranges::sort(growths_, {}, &Growth::sequence);
  return growths_;
}

bool ChunkWatch::has_moved_on(const Growth& growth) const {
  const wire::ChunkInfo& info = area_.chunk_infos[growth.index];
  if (info.state.load() == wire::ChunkState::Open && info.sequence == growth.sequence)
    return info.length.load() != growth.to;
  return area_.next_sequence.load() != next_sequence_;
}

std::optional<ChunkWatch::Moment> ChunkWatch::find_moment(const Growth& growth, bool is_last) const {
  if (growth.from > growth.to || growth.to > wire::kChunkSize) return std::nullopt;
  std::optional<Moment> found;
  wire::Bytes rest(area_.chunks[growth.index].data() + growth.from, growth.to - growth.from);
  while (rest.size() >= wire::kRecordAlignment && (is_last || !found)) {
    const auto header = wire::load<wire::Header>(rest);
    if (header.size == 0 || header.size > rest.size()) break;
    if (const auto moment = moment_of(header, rest.first(header.size))) found = moment;
    rest = rest.subspan(header.size);
  }
  const wire::ChunkInfo& info = area_.chunk_infos[growth.index];
  return info.state.load() != wire::ChunkState::Claimed && info.sequence == growth.sequence ? found
                                                                                            : std::nullopt;
}

std::optional<ChunkWatch::Moment> ChunkWatch::last_moment(const Growth& growth) const {
  return find_moment(growth, true);
}

std::optional<ChunkWatch::Moment> ChunkWatch::first_moment(const Growth& growth) const {
  return find_moment(growth, false);
}

}  // namespace kerntap::collect
