#include "formats/output_file.hpp"

#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "formats/kineto_arguments.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace kerntap::formats {
namespace {

constexpr std::size_t kFirstBuffer = 64 << 10;
constexpr std::size_t kFullBuffer = 2 << 20;
constexpr std::size_t kLongestNumber = 32;

}  // namespace

class Output::Deflater {
 public:
  Deflater() {
    isal_deflate_init(&stream_);
    stream_.gzip_flag = IGZIP_GZIP;
    stream_.level = 1;
    stream_.level_buf = tables_.data();
    stream_.level_buf_size = tables_.size();
  }

  void compress(std::string_view bytes, bool last, PendingFile& file) {
    stream_.next_in = reinterpret_cast<std::uint8_t*>(const_cast<char*>(bytes.data()));
    stream_.avail_in = bytes.size();
    stream_.end_of_stream = last ? 1 : 0;
    do {
      stream_.next_out = reinterpret_cast<std::uint8_t*>(packed_.data());
      stream_.avail_out = packed_.size();
      if (isal_deflate(&stream_) != COMP_OK) throw Error("ISA-L could not compress a trace");
      file.write({packed_.data(), packed_.size() - stream_.avail_out});
    } while (last ? stream_.internal_state.state != ZSTATE_END : stream_.avail_in != 0);
  }

 private:
  isal_zstream stream_{};
  std::vector<std::uint8_t> tables_ = std::vector<std::uint8_t>(ISAL_DEF_LVL1_DEFAULT);
  std::vector<char> packed_ = std::vector<char>(128 << 10);
};

Output::Output(const std::filesystem::path& path)
    : file_(path),
      deflater_(path.extension() == ".gz" ? std::make_unique<Deflater>() : nullptr),
      filling_(kFirstBuffer),
      at_(filling_.data()),
      limit_(at_ + filling_.size()) {}

Output::~Output() = default;

void Output::microseconds(std::int64_t ns) { at_ = write_microseconds(room(kLongestNumber), ns); }

void Output::value(std::int64_t number) {
  char* out = room(kLongestNumber);
  at_ = std::to_chars(out, out + kLongestNumber, number).ptr;
}

void Output::value(double number) {
  if (!std::isfinite(number)) return raw("null");
  char* out = room(kLongestNumber);
  at_ = std::to_chars(out, out + kLongestNumber, number).ptr;
}

void Output::value(std::string_view text) { at_ = write_json_string(room(json_string_bound(text)), text); }

// Text that came from another profiler's file can hold any bytes inside its strings.
void Output::value(trace::Json json) {
  if (std::ranges::all_of(json.text, [](unsigned char byte) { return byte < 0x80; })) return raw(json.text);
  raw(valid_utf8(json.text));
}

void Output::hand_over(std::size_t needed) {
  if (stored_.valid()) stored_.get();
  const std::string_view bytes(filling_.data(), at_);
  std::swap(filling_, storing_);
  filling_.resize(std::max(kFullBuffer, needed));
  at_ = filling_.data();
  limit_ = at_ + filling_.size();
  stored_ = std::async([this, bytes] { store(bytes, false); });
}

void Output::store(std::string_view bytes, bool last) {
  if (deflater_) {
    deflater_->compress(bytes, last, file_);
  } else {
    file_.write(bytes);
  }
}

void Output::publish(const std::filesystem::path& path) {
  if (stored_.valid()) stored_.get();
  store({filling_.data(), at_}, true);
  file_.publish(path);
}

void write_arguments(Output& out, const trace::Event& event) {
  bool first = true;
  each_argument(event, [&](std::string_view key, const auto& value) {
    out.field(std::exchange(first, false) ? "{" : ",", key);
    out.field(":", value);
  });
  out.raw(first ? "{}" : "}");
}

}  // namespace kerntap::formats
