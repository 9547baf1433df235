#include "interpose/writer/stream.hpp"

#include <algorithm>

#include "interpose/writer/notes.hpp"

namespace kerntap::interpose {
namespace {

constexpr std::size_t kMaxPart = wire::kChunkSize / 4;

}  // namespace

wire::Id Stream::define(wire::Definition what, std::uint64_t hash, wire::Bytes bytes) {
  std::uint64_t serial = newest_ + 1;
  if (id_of(serial) == 0) ++serial;

  if (bytes.size() > wire::kMaxDefinitionSize) {
    notes::add("a name is longer than 1 MiB, and is cut there");
    bytes = bytes.first(wire::kMaxDefinitionSize);
  }
  wire::Definition variant = what;
  do {
    const std::size_t length = std::min(bytes.size(), kMaxPart);
    const std::size_t padded =
        (length + wire::kRecordAlignment - 1) / wire::kRecordAlignment * wire::kRecordAlignment;
    const auto size = static_cast<std::uint16_t>(sizeof(wire::Define) + padded);
    char* place = reserve(size);
    if (place == nullptr) return 0;
    const wire::Define record{{size, wire::Kind::Define, static_cast<std::uint8_t>(variant)},
                              id_of(serial),
                              static_cast<std::uint16_t>(length)};
    std::memcpy(place, &record, sizeof record);
    std::fill(std::copy_n(bytes.data(), length, place + sizeof record), place + size, '\0');
    publish(size);
    bytes = bytes.subspan(length);
    variant = wire::Definition::More;
  } while (!bytes.empty());

  newest_ = serial;
  if (serial > kLifetime) oldest_valid_ = std::max(oldest_valid_, serial - kLifetime);
  const std::uint64_t key = key_of(what, hash);
  *std::ranges::min_element(cache_[key % kBuckets], {}, &Slot::serial) = {key, serial};
  return id_of(serial);
}

}  // namespace kerntap::interpose
