#include "replay/definitions.hpp"

#include <fmt/core.h>

#include <atomic>
#include <cmath>

#include "replay/symbols/symbolizer.hpp"
#include "support/text.hpp"

namespace kerntap::trace {
namespace {

using wire::ValueTag;
using Value = decltype(Argument::value);

constexpr int kDeepestList = 16;

std::string json_of(const Value& value) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&value))
    return std::isfinite(*real) ? fmt::format("{}", *real) : "null";
  if (const auto* truth = std::get_if<bool>(&value)) return *truth ? "true" : "false";
  if (const auto* text = std::get_if<std::string_view>(&value)) return json_string(*text);
  return std::string(std::get<Json>(value).text);
}

// Takes values off the front of the bytes. What is cut short or out of place ends the reading.
class ValueReader {
 public:
  explicit ValueReader(std::string_view bytes) : rest_(bytes) {}

  bool take_tag(ValueTag tag) {
    if (rest_.empty() || rest_.front() != static_cast<char>(tag)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view take_text() { return take(wire::load<std::uint16_t>(take(sizeof(std::uint16_t)))); }

  std::optional<Value> take_scalar() {
    if (take_tag(ValueTag::Integer)) return wire::load<std::int64_t>(take(sizeof(std::int64_t)));
    if (take_tag(ValueTag::Real)) return wire::load<double>(take(sizeof(double)));
    if (take_tag(ValueTag::False)) return false;
    if (take_tag(ValueTag::True)) return true;
    if (take_tag(ValueTag::Text)) return take_text();
    return std::nullopt;
  }

  // After its ListBegin.
  std::string take_list() {
    std::string json = "[";
    for (int depth = 1; depth > 0;) {
      const char* separator = json.back() == '[' ? "" : ",";
      if (depth < kDeepestList && take_tag(ValueTag::ListBegin)) {
        json.append(separator).push_back('[');
        ++depth;
      } else if (const std::optional<Value> value = take_scalar()) {
        json.append(separator).append(json_of(*value));
      } else {
        take_tag(ValueTag::ListEnd);
        json.push_back(']');
        --depth;
      }
    }
    return json;
  }

 private:
  std::string_view take(std::size_t size) {
    const std::string_view front = rest_.substr(0, size);
    rest_.remove_prefix(front.size());
    return front;
  }

  std::string_view rest_;
};

}  // namespace

ArgumentList::ArgumentList(std::string_view bytes) {
  ValueReader reader(bytes);
  while (reader.take_tag(ValueTag::Key)) {
    const std::string_view key = reader.take_text();
    if (reader.take_tag(ValueTag::ListBegin)) {
      items_.push_back({key, Json{*lists_.emplace_back(std::make_unique<std::string>(reader.take_list()))}});
    } else if (const std::optional<Value> value = reader.take_scalar()) {
      const auto* text = std::get_if<std::string_view>(&*value);
      if (key == "source" && text != nullptr) {
        source_ = *text;
      } else {
        items_.push_back({key, *value});
      }
    }
  }
}

std::string ArgumentList::json() const {
  std::string json = "{";
  for (const Argument& argument : items_)
    json += fmt::format("{}{}: {}", json.size() > 1 ? ", " : "", json_string(argument.key),
                        json_of(argument.value));
  return json + "}";
}

const ArgumentList& Definition::arguments() {
  if (!decoded) decoded = std::make_unique<ArgumentList>(bytes);
  return *decoded;
}

const std::string& Definition::kernel_name() {
  if (!demangled) demangled = std::make_unique<std::string>(demangle(bytes));
  return *demangled;
}

void Definitions::add(const wire::Header& header, wire::Bytes record) {
  static std::atomic<std::uint64_t> last_serial{0};
  const auto define = wire::load<wire::Define>(record);
  record = record.subspan(sizeof define);
  const std::string_view bytes(record.data(), std::min<std::size_t>(define.length, record.size()));

  auto& page = pages_[define.id / kPerPage % pages_.size()];
  if (!page) page = std::make_unique<std::array<DefinitionPtr, kPerPage>>();
  DefinitionPtr& slot = (*page)[define.id % kPerPage];

  const auto what = static_cast<wire::Definition>(header.variant);
  if (what == wire::Definition::More) {
    // Once it has been decoded, views point into its bytes.
    if (slot && !slot->decoded && slot->what < wire::Definition::NativeStack &&
        slot->bytes.size() < wire::kMaxDefinitionSize)
      slot->bytes += bytes;
    return;
  }
  auto definition = std::make_shared<Definition>();
  definition->what = what;
  definition->serial = ++last_serial;
  definition->bytes = bytes;
  link_parts(*definition);
  slot = std::move(definition);
}

void Definitions::link_parts(Definition& stack) const {
  if (stack.what == wire::Definition::NativeStack) {
    for (const wire::NativeFrame& frame : frames_of<wire::NativeFrame>(stack))
      stack.parts.push_back(get(frame.module, wire::Definition::Module));
  } else if (stack.what == wire::Definition::PythonStack) {
    for (const wire::PythonFrame& frame : frames_of<wire::PythonFrame>(stack))
      stack.parts.insert(stack.parts.end(), {text(frame.function), text(frame.file)});
  }
}

}  // namespace kerntap::trace
