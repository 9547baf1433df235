#include "replay/definitions.hpp"

#include <atomic>

#include "replay/symbols/symbolizer.hpp"

namespace kerntap::replay {

const ArgumentList& Definition::arguments(ArgumentList::Of subject) {
  if (!decoded) decoded = std::make_unique<ArgumentList>(bytes, subject);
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

}  // namespace kerntap::replay
