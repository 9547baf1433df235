// JSON arrays as lists. A trace repeats a few shapes many times, so each text is parsed once.
#pragma once

#include <forward_list>
#include <unordered_map>

#include "trace/value.hpp"

namespace kerntap::formats {

class JsonLists {
 public:
  static constexpr std::size_t kLongestText = 1 << 20;

  // Null if `json` is no array, or is longer than kLongestText. An object becomes a list of its keys and
  // values in turn.
  const trace::List* parse(std::string_view json);

  // Keeps memory level. No list that `parse` has returned may be in use.
  void forget_if_full() {
    if (text_size_ > kLongestText) *this = {};
  }

 private:
  class Builder;

  std::unordered_map<std::string_view, const trace::List*> known_;
  std::forward_list<trace::List> lists_;
  std::forward_list<std::string> texts_;
  std::size_t text_size_ = 0;
};

}  // namespace kerntap::formats
