#pragma once

#include <cstdint>
#include <filesystem>
#include <future>
#include <memory>
#include <string_view>
#include <vector>

#include "support/files.hpp"
#include "trace/event.hpp"

namespace kerntap::formats {

// A buffered PendingFile, gzipped if its name ends in ".gz". One buffer is compressed and written on
// another thread while the caller fills the next.
class Output {
 public:
  explicit Output(const std::filesystem::path& path);
  ~Output();

  void raw(std::string_view bytes) { at_ += bytes.copy(room(bytes.size()), bytes.size()); }
  void microseconds(std::int64_t ns);

  // As JSON.
  void value(std::int64_t number);
  void value(double number);
  void value(bool truth) { raw(truth ? "true" : "false"); }
  void value(std::string_view text);
  void value(trace::Json json);
  void value(const char*) = delete;  // would be taken for a bool

  // `lead` is JSON up to a value, such as `,"pid":`.
  template <class Value>
  void field(std::string_view lead, const Value& content) {
    raw(lead);
    value(content);
  }

  void publish(const std::filesystem::path& path);

 private:
  class Deflater;

  char* room(std::size_t size) {
    if (size > static_cast<std::size_t>(limit_ - at_)) hand_over(size);
    return at_;
  }
  void hand_over(std::size_t needed);
  void store(std::string_view bytes, bool last);

  PendingFile file_;
  std::unique_ptr<Deflater> deflater_;
  std::vector<char> filling_;
  std::vector<char> storing_;
  char* at_;
  char* limit_;
  std::future<void> stored_;  // last, so that its destructor waits while the rest still exists
};

// An event's args as a JSON object.
void write_arguments(Output& out, const trace::Event& event);

}  // namespace kerntap::formats
