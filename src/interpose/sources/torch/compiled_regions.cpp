// Dynamo begins a region with the GIL held and its frame hook set, so any Python function that ran here
// might be compiled. Only attributes and native functions are used.
#include "interpose/sources/torch/compiled_regions.hpp"

#include <charconv>
#include <climits>
#include <cstdio>

#include "interpose/core/session.hpp"
#include "interpose/host/spare_memory.hpp"
#include "interpose/sources/python/frames.hpp"
#include "interpose/sources/python/interpreter.hpp"
#include "interpose/sources/python/python_stack.hpp"
#include "interpose/writer/address_token.hpp"
#include "interpose/writer/arguments.hpp"

namespace kerntap::interpose::torch {
namespace {

using python::Ref;

struct RegionId {
  long frame = -1;
  long compile = -1;
};

// "N/M", or "!A/N/M" under compiled autograd.
RegionId parse(std::string_view text) {
  if (text.starts_with('!')) text.remove_prefix(std::min(text.find('/'), text.size() - 1) + 1);
  RegionId id;
  const char* end = text.data() + text.size();
  const char* slash = std::from_chars(text.data(), text.data() + text.size(), id.frame).ptr;
  if (slash != end) std::from_chars(slash + 1, end, id.compile);
  return id.compile >= 0 ? id : RegionId{};
}

// PyTorch 2.5 has no id in the name. Its keyword input is the latest compilation's, not the region's.
std::string_view id_text(std::string_view name) {
  if (name.size() > kRegionPrefix.size() + 2) return name.substr(kRegionPrefix.size() + 2);
  static std::atomic<bool> noted;
  if (!noted.exchange(true)) {
    session::note("this PyTorch does not say which compiled region runs: regions have no ids or functions");
  }
  return {};
}

// Dynamo lists weak references to the code it has seen. `torch.compiler.reset` empties the list and starts
// the frame ids again, so a finding holds only while its reference is still in its place.
class Origins {
 public:
  struct Origin {
    long frame;
    ssize_t index;
    // Compared, never owned: outliving a reset would make its callback raise.
    const python::Object* listed;
    python::Object* reference;  // our own weak reference to the code
    std::uint64_t serial;       // 0 if the frame's code was not found
  };

  const Origin& find(long frame) {
    if (seen_ == nullptr) {
      seen_ = python::loaded_module("torch._dynamo.convert_frame")
                  .attribute("input_codes")
                  .attribute("seen")
                  .release();
    }
    const Ref seen = Ref::borrow(seen_);
    Origin& origin = slot_of(frame);
    if (origin.listed != nullptr && origin.frame == frame) {
      const Ref listed = seen.at(origin.index);
      if (listed.get() == origin.listed &&
          (origin.serial == 0 || listed().get() == Ref::borrow(origin.reference)().get())) {
        return origin;
      }
    }
    // Newest first: a region is usually met just after it was compiled.
    ssize_t index = seen.size() - 1;
    while (index >= 0 && !examine(seen, index, frame)) --index;
    if (index < 0) replace({frame, seen.size() - 1, seen.at(seen.size() - 1).get(), nullptr, 0});
    return origin;
  }

 private:
  Origin& slot_of(long frame) { return origins_[static_cast<std::size_t>(frame) % origins_.size()]; }

  void replace(const Origin& origin) {
    const Ref old(std::exchange(slot_of(origin.frame), origin).reference);
  }

  // Notes every frame on the way, so that a first cycle late in a run reads the list only once.
  bool examine(const Ref& seen, ssize_t index, long wanted) {
    const Ref code = live_code(seen.at(index));
    const Ref entries = python::loaded_module("torch._C")
                            .attribute("_dynamo")
                            .attribute("eval_frame")
                            .attribute("_debug_get_cache_entry_list")(code);
    for (ssize_t entry = 0; entry < entries.size(); ++entry) {
      const long frame = entries.at(entry).attribute("compile_id").attribute("frame_id").integer();
      if (frame < 0) continue;
      Ref reference(python::api.PyWeakref_NewRef(code.get(), nullptr));
      replace({frame, index, seen.at(index).get(), reference.release(), ++last_serial_});
      if (frame == wanted) return true;
    }
    return false;
  }

  static Ref live_code(const Ref& reference) {
    Ref code = reference();
    return code.is_none() ? Ref() : std::move(code);
  }

  python::Object* seen_ = nullptr;
  std::uint64_t last_serial_ = 0;
  std::array<Origin, 4096> origins_{};
} origins;

wire::Id define_region(Recorder& recorder, std::uint64_t key, RegionId id, python::Code code) {
  struct Buffers {
    Arguments<2 * PATH_MAX> arguments;
    std::array<char, PATH_MAX + 16> text;
  };
  const Borrowed<Buffers> buffers;
  if (!buffers) return 0;
  auto& [arguments, text] = *buffers;
  arguments.add(wire::argument::kFrameId, id.frame).add(wire::argument::kCompileId, id.compile);
  if (code.is_valid()) {
    arguments.add(wire::argument::kFunction, python::encode(code.name(), std::span(text).first(1024)));
    const std::size_t size = python::encode(code.file(), std::span(text).first(PATH_MAX)).size();
    const int suffix = std::snprintf(text.data() + size, text.size() - size, ":%d", code.first_line());
    arguments.add(wire::argument::kSource,
                  std::string_view(text.data(), size + static_cast<std::size_t>(suffix)));
  }
  return recorder->define(wire::Definition::Arguments, key, arguments.bytes());
}

}  // namespace

void begin_compiled_region(const RecordFunction& call, bool with_stack) {
  const std::string_view id_as_text = id_text(call.name());
  const RegionId id = parse(id_as_text);
  Ref code;
  std::uint64_t serial = 0;
  if (id.frame >= 0 && python::holds_gil()) {
    const python::SavedErrorState saved_errors;
    const Origins::Origin& origin = origins.find(id.frame);
    serial = origin.serial;
    if (serial != 0) code = Ref::borrow(origin.reference)();
  }

  Recorder recorder;
  if (!recorder) return;

  wire::Id arguments = 0;
  if (id.frame >= 0) {
    const std::uint64_t key = mix(hash_text(id_as_text), serial);
    arguments = recorder->find(wire::Definition::Arguments, key);
    if (arguments == 0) arguments = define_region(recorder, key, id, python::Code(code.get()));
  }
  recorder.begin(wire::Span::Operator, recorder->text(call.name()), arguments,
                 {.python = with_stack ? python::capture_stack(recorder) : wire::Id{}}, address_token(&call));
}

}  // namespace kerntap::interpose::torch
