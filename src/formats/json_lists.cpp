#include "formats/json_lists.hpp"

#include <rapidjson/reader.h>

#include "support/json_stream.hpp"

namespace kerntap::formats {

// RapidJSON's handler, whose method names it dictates.
// NOLINTBEGIN(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)
class JsonLists::Builder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
 public:
  explicit Builder(std::forward_list<trace::List>& lists) : lists_(lists) {}

  trace::List* outermost = nullptr;

  bool Null() { return add(trace::Json{"null"}); }
  bool Bool(bool truth) { return add(truth); }
  bool String(const char* text, unsigned size, bool /*copy*/) { return add(std::string_view(text, size)); }
  bool RawNumber(const char* text, unsigned size, bool /*copy*/) {
    const JsonValue number{JsonValue::Kind::Number, {text, size}};
    const auto integer = number.integer();
    return integer ? add(*integer) : add(number.number().value_or(0.0));
  }
  bool StartArray() {
    trace::List* list = &lists_.emplace_front();
    open_.empty() ? static_cast<void>(outermost = list) : static_cast<void>(add(list));
    open_.push_back(list);
    return open_.size() <= JsonStream::kDeepestNesting;
  }
  bool EndArray(unsigned /*size*/) {
    open_.pop_back();
    return true;
  }
  bool StartObject() { return StartArray(); }
  bool EndObject(unsigned size) { return EndArray(size); }

 private:
  bool add(const trace::Value& value) {
    open_.back()->items.push_back(value);
    return true;
  }

  std::forward_list<trace::List>& lists_;
  std::vector<trace::List*> open_;
};
// NOLINTEND(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)

const trace::List* JsonLists::parse(std::string_view json) {
  if (const auto known = known_.find(json); known != known_.end()) return known->second;
  if (!json.starts_with('[') || json.size() > kLongestText) return nullptr;
  text_size_ += json.size();
  constexpr unsigned kFlags =
      rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag;
  rapidjson::InsituStringStream stream(texts_.emplace_front(json).data());
  Builder builder(lists_);
  if (rapidjson::Reader().Parse<kFlags>(stream, builder).IsError()) return nullptr;
  builder.outermost->json = json;
  return known_[builder.outermost->json] = builder.outermost;
}

}  // namespace kerntap::formats
