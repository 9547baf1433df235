#include "support/json_stream.hpp"

// RAPIDJSON_SSE2 stays off: it walks to an aligned byte first, which mispredicts on a trace's short strings.
#include <fmt/format.h>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "support/json_mending.hpp"
#include "support/text.hpp"

namespace kerntap {
namespace {

using Kind = JsonValue::Kind;

constexpr std::size_t kFirstWindow = 8 << 10;  // fresh pages are much of what a small file costs
constexpr std::size_t kWindow = 128 << 10;
constexpr std::string_view kCut = "the file ends in the middle: it was cut, or is still being written";

template <class Number>
bool read_whole(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size();
}

std::uint64_t count_lines(std::string_view text) {
  std::uint32_t lines = 0;  // narrow, so that the loop is vectorized well
  for (const char byte : text) lines += byte == '\n' ? 1 : 0;
  return lines;
}

}  // namespace

bool JsonValue::read_any_integer(std::int64_t& number) const {
  return read_whole(text.ends_with(".0") ? text.substr(0, text.size() - 2) : text, number);
}

std::optional<double> JsonValue::number() const {
  double number = 0;
  return read_whole(text, number) ? std::optional(number) : std::nullopt;
}

std::string JsonValue::json() const { return kind == Kind::String ? json_string(text) : std::string(text); }

// RapidJSON's handler, whose method names it dictates.
// NOLINTBEGIN(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)
class JsonStream::Parser : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Parser> {
 public:
  JsonRecord record;

  rapidjson::ParseResult parse(const char* text, char* copy, bool flatten) {
    constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseStopWhenDoneFlag |
                                rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag;
    record.members.clear();
    record.args.clear();
    into_ = &record.members;
    key_ = {};
    depth_ = 0;
    flat_depth_ = flatten ? 1 : 0;
    text_ = text;
    stream_ = rapidjson::InsituStringStream(copy);
    return reader_.Parse<kFlags>(stream_, *this);
  }

  std::size_t parsed() { return stream_.Tell(); }

  bool Null() { return add(Kind::Null, "null"); }
  bool Bool(bool truth) { return add(Kind::Bool, truth ? "true" : "false"); }
  bool RawNumber(const char* text, unsigned size, bool /*copy*/) { return add(Kind::Number, {text, size}); }
  bool String(const char* text, unsigned size, bool /*copy*/) { return add(Kind::String, {text, size}); }
  bool Key(const char* text, unsigned size, bool /*copy*/) {
    if (depth_ == flat_depth_) key_ = {text, size};
    return true;
  }
  bool StartObject() {
    if (depth_ == 1 && flat_depth_ == 1 && key_ == "args") {
      flat_depth_ = 2;
      into_ = &record.args;
    }
    return StartArray();
  }
  bool StartArray() {
    if (depth_ == flat_depth_) nested_start_ = stream_.Tell() - 1;
    return ++depth_ <= kDeepestNesting;
  }
  bool EndObject(unsigned size) {
    if (depth_ != 2 || flat_depth_ != 2) return EndArray(size);
    depth_ = flat_depth_ = 1;
    into_ = &record.members;
    return true;
  }
  bool EndArray(unsigned /*size*/) {
    return --depth_ != flat_depth_ || add(Kind::Nested, {text_ + nested_start_, text_ + stream_.Tell()});
  }

 private:
  bool add(Kind kind, std::string_view text) {
    if (depth_ == flat_depth_) into_->push_back({key_, {kind, text}});
    return true;
  }

  rapidjson::Reader reader_;
  rapidjson::InsituStringStream stream_{nullptr};
  const char* text_ = nullptr;
  std::vector<JsonMember>* into_ = nullptr;
  std::string_view key_;
  int depth_ = 0;
  int flat_depth_ = 0;  // what lies deeper is kept as text
  std::size_t nested_start_ = 0;
};
// NOLINTEND(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)

JsonStream::JsonStream(const std::filesystem::path& path)
    : path_(path), input_(path), parser_(std::make_unique<Parser>()) {
  refill();
  if (text_.starts_with("\xEF\xBB\xBF")) at_ = 3;
  if (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF")) {
    throw failure("this is UTF-16 or UTF-32: save it as UTF-8");
  }
}

JsonStream::~JsonStream() = default;

bool JsonStream::refill() {
  if (exhausted_) return false;
  earlier_lines_ += count_lines({text_.data(), at_});
  earlier_bytes_ += at_;
  size_ -= at_;
  std::memmove(text_.data(), text_.data() + std::exchange(at_, 0), size_);
  if (size_ >= kLargestValue)
    throw failure(fmt::format("one value is larger than {} MiB", kLargestValue >> 20));
  const std::size_t usual = earlier_bytes_ < kWindow ? kFirstWindow : kWindow;
  const std::size_t wanted = std::clamp(4 * size_, usual, kLargestValue);
  text_.resize(wanted);
  size_ += input_.read({text_.data() + size_, wanted - size_});
  exhausted_ = size_ < wanted;
  text_.resize(size_);  // its final NUL stops the parser
  copy_ = text_;
  return true;
}

char JsonStream::peek() {
  do {
    at_ = rapidjson::SkipWhitespace(text_.data() + at_, text_.data() + size_) - text_.data();
  } while (at_ == size_ && refill());
  return text_[at_];
}

bool JsonStream::parse_mended(bool flatten) {
  const auto mend = [this] { return mend_json(std::string_view(text_).substr(at_)); };
  std::optional<MendedJson> mended = mend();
  // Kineto's events are small. A quote out of place would have this search the whole file.
  while (!mended && size_ - at_ < kWindow && refill()) mended = mend();
  if (!mended) return false;
  mended_copy_ = mended_ = std::move(mended->text);
  if (parser_->parse(mended_.data(), mended_copy_.data(), flatten).IsError()) return false;
  at_ += mended->replaced;
  return true;
}

void JsonStream::parse(bool flatten) {
  rapidjson::ParseResult result;
  bool reached_end = false;
  do {
    result = parser_->parse(text_.data() + at_, copy_.data() + at_, flatten);
    reached_end = at_ + parser_->parsed() >= size_;
  } while (reached_end && refill());
  const std::size_t parsed = parser_->parsed();
  if (result.IsError() && !reached_end && parse_mended(flatten)) return;
  at_ = std::min(size_, at_ + parsed);
  if (!result.IsError()) return;
  if (result.Code() == rapidjson::kParseErrorTermination) {
    throw failure(fmt::format("nested more than {} levels deep", kDeepestNesting));
  }
  throw failure(reached_end ? kCut : fmt::format("invalid JSON: {}", GetParseError_En(result.Code())));
}

JsonValue JsonStream::value() {
  peek();
  parse(false);
  return parser_->record.members.front().value;
}

const JsonRecord& JsonStream::record() {
  if (peek() != '{') throw unexpected("'{'");
  parse(true);
  return parser_->record;
}

void JsonStream::sequence(char open, char close, const std::function<void()>& visit) {
  if (peek() != open) throw unexpected(fmt::format("'{}'", open));
  ++at_;
  if (peek() != close) {
    for (visit(); peek() == ','; visit()) ++at_;
    if (peek() != close) throw unexpected(fmt::format("',' or '{}'", close));
  }
  ++at_;
}

void JsonStream::members(const std::function<void(const std::string&)>& visit) {
  sequence('{', '}', [&] {
    if (peek() != '"') throw unexpected("a key in quotes");
    const std::string key(value().text);
    if (peek() != ':') throw unexpected("':'");
    ++at_;
    visit(key);
  });
}

void JsonStream::elements(const std::function<void()>& visit) { sequence('[', ']', visit); }

void JsonStream::expect_end() {
  peek();
  if (at_ != size_) throw unexpected("the end of the file");
  if (input_.cut()) throw failure(kCut);
}

Error JsonStream::unexpected(std::string_view wanted) {
  if (at_ == size_) return failure(kCut);
  return failure(fmt::format("expected {} but found '{}'", wanted, printable({&text_[at_], 1})));
}

Error JsonStream::failure(std::string_view what) const {
  return Error(fmt::format("{}: line {} (byte {}): {}", printable(path_.string()),
                           earlier_lines_ + count_lines({text_.data(), at_}) + 1, earlier_bytes_ + at_,
                           what));
}

}  // namespace kerntap
