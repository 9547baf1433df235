// A wire::Definition::Arguments, decoded.
#pragma once

#include <forward_list>

#include "trace/event.hpp"

namespace kerntap::replay {

// Its views point into the bytes that it was made from.
class ArgumentList {
 public:
  // What the arguments describe. Some names, such as "bytes", mean one thing for a call and another for its
  // work.
  enum class Of : std::uint8_t { HostSpan, GpuWork, Label };

  ArgumentList(std::string_view bytes, Of subject);
  ArgumentList(const ArgumentList&) = delete;
  ArgumentList& operator=(const ArgumentList&) = delete;

  [[nodiscard]] const trace::Details& details() const { return details_; }
  [[nodiscard]] std::string_view source() const { return source_; }
  // Those that have no place in the details.
  [[nodiscard]] std::span<const trace::Argument> others() const { return others_; }

  // For a label.
  [[nodiscard]] trace::Device device() const;
  [[nodiscard]] std::string json() const;

 private:
  bool take_detail(const trace::Argument& argument, Of subject);
  const trace::List* spell_scalars(const trace::List& scalars);

  trace::Details details_;
  trace::DetailStore store_;
  std::string_view source_;
  std::vector<trace::Argument> others_;
  std::forward_list<trace::List> lists_;
  std::forward_list<std::string> texts_;
};

}  // namespace kerntap::replay
