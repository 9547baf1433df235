#include "interpose/sources/python/garbage_collection.hpp"

#include "interpose/core/session.hpp"
#include "interpose/sources/python/api.hpp"
#include "interpose/sources/python/python_stack.hpp"
#include "interpose/writer/arguments.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::python {
namespace {

Object* installed_callback = nullptr;
wire::Token open_collection = 0;  // the interpreter runs one at a time

Object* on_collection(Object* /*self*/, Object* phase_and_counts) {
  const bool starting = Ref::borrow(api.PyTuple_GetItem(phase_and_counts, 0)).text() == "start";
  const Ref counts = Ref::borrow(api.PyTuple_GetItem(phase_and_counts, 1));
  Arguments<128> arguments;
  const auto add = [&](std::string_view key) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): they are literals
    arguments.add(key, counts.item(key.data()).integer());
  };
  if (starting) {
    add(wire::argument::kGeneration);
    if (Recorder recorder; recorder) {
      const wire::Stack stack{.python = recorder.thread().content.python_stacks() ? capture_stack(recorder)
                                                                                  : wire::Id{}};
      open_collection = recorder.begin(wire::Span::PythonCall, recorder->text("Python GC"),
                                       recorder->arguments(arguments.bytes()), stack);
    }
  } else if (const wire::Token token = std::exchange(open_collection, 0)) {
    add(wire::argument::kCollected);
    add(wire::argument::kUncollectable);
    if (Recorder recorder(Recorder::Purpose::Detail); recorder) {
      recorder.amend(token, arguments.bytes());
      recorder.end(token);
    }
  }
  return none().release();
}

}  // namespace

void record_collections(bool wanted) {
  if (wanted == (installed_callback != nullptr)) return;
  static constexpr Method kCallback{"kerntap_on_collection", on_collection};
  const Ref callbacks = builtin_module("gc").attribute("callbacks");
  if (!wanted) {
    callbacks.attribute("remove")(Ref(std::exchange(installed_callback, nullptr)));
  } else if (Ref callback = function(kCallback); callbacks.attribute("append")(callback)) {
    installed_callback = callback.release();
  } else {
    session::note("--gc records nothing: this Python has no gc.callbacks");
  }
}

}  // namespace kerntap::interpose::python
