#include "interpose/sources/python/function_calls.hpp"

#include <algorithm>
#include <climits>
#include <cstdio>

#include "interpose/core/session.hpp"
#include "interpose/host/spare_memory.hpp"
#include "interpose/sources/python/frames.hpp"
#include "interpose/writer/address_token.hpp"
#include "interpose/writer/recorder.hpp"

namespace kerntap::interpose::python {
namespace {

// The PyTrace_ constants.
enum Occasion { kCall = 0, kReturn = 3, kNativeCall = 4, kNativeException = 5, kNativeReturn = 6 };
constexpr int kMethodInFunction = 16;  // PyCFunctionObject::m_ml

bool recording = false;
Object* joiner = nullptr;

template <class... Values>
wire::Id define_name(Recorder& recorder, std::uint64_t key, const char* format, Values... values) {
  const Borrowed<std::array<char, PATH_MAX + 512>> storage;
  if (!storage) return 0;
  auto& name = *storage;
  const auto size = static_cast<std::size_t>(std::snprintf(name.data(), name.size(), format, values...));
  return recorder->define(wire::Definition::Text, key, {name.data(), std::min(size, name.size() - 1)});
}

wire::Id name_of(Recorder& recorder, Code code) {
  const std::uint64_t key =
      mix(code_generation.load(std::memory_order_relaxed), reinterpret_cast<std::uintptr_t>(code.object()));
  if (const wire::Id id = recorder->find(wire::Definition::Text, key)) return id;
  code.remember();
  const Borrowed<std::array<char, PATH_MAX>> file_buffer;
  if (!file_buffer) return 0;
  std::array<char, 256> name_buffer;
  const std::string_view file = encode(code.file(), *file_buffer);
  const std::string_view name = encode(code.name(), name_buffer);
  return define_name(recorder, key, "%.*s(%d): %.*s", static_cast<int>(file.size()), file.data(),
                     code.first_line(), static_cast<int>(name.size()), name.data());
}

wire::Id name_of_native(Recorder& recorder, const Object* callable) {
  const bool is_function = api.PyType_IsSubtype(type_of(callable), api.PyCFunction_Type) != 0;
  const char* name = is_function ? field<const Method*>(callable, kMethodInFunction)->name : "?";
  const std::uint64_t key = mix(kNativeCall, hash_text(name));
  if (const wire::Id id = recorder->find(wire::Definition::Text, key)) return id;
  return define_name(recorder, key, "<built-in function %s>", name);
}

int on_profile_event(Object* /*argument*/, Object* frame, int occasion, Object* callable) {
  if (!recording) {
    api.PyEval_SetProfile(nullptr, nullptr);
    return 0;
  }
  // A frame has at most one native call open, which takes its token from the frame's second word.
  const bool is_native = occasion >= kNativeCall;
  const wire::Token token = address_token(reinterpret_cast<const char*>(frame) + (is_native ? 8 : 0));
  if (occasion == kCall) {
    const Ref code(api.PyFrame_GetCode(frame));
    if (Recorder recorder; recorder) {
      recorder.begin(wire::Span::PythonCall, name_of(recorder, Code(code.get())), 0, {}, token);
    }
  } else if (occasion == kNativeCall) {
    if (Recorder recorder; recorder) {
      recorder.begin(wire::Span::PythonCall, name_of_native(recorder, callable), 0, {}, token);
    }
  } else if (occasion == kReturn || occasion == kNativeReturn || occasion == kNativeException) {
    end_span(token);
  }
  return 0;
}

// A profile function for `sys.setprofile`, which puts the native one in its place. New threads start with
// it, and it is what `sys.getprofile` gives to code that saves and restores the profiler.
Object* join(Object* /*self*/, Object* frame_and_event) {
  api.PyEval_SetProfile(on_profile_event, joiner);
  const Ref frame = Ref::borrow(api.PyTuple_GetItem(frame_and_event, 0));
  if (frame && Ref::borrow(api.PyTuple_GetItem(frame_and_event, 1)).text() == "call") {
    on_profile_event(joiner, frame.get(), kCall, nullptr);
  }
  return none().release();
}

template <class Visit>
void for_each_thread(Visit visit) {
  Thread* thread = api.PyInterpreterState_ThreadHead(api.PyInterpreterState_Get());
  for (; thread != nullptr; thread = api.PyThreadState_Next(thread)) visit(thread);
}

bool program_has_a_profiler() {
  bool found = false;
  for_each_thread([&](const Thread* thread) {
    const auto function = field<ProfileFunction>(thread, layout.profile_function);
    found = found || (function != nullptr && function != on_profile_event);
  });
  return found;
}

void replace_hook_of_new_threads(const Ref& expected, const Ref& hook) {
  const Ref threading = loaded_module("threading");
  if (threading.attribute("_profile_hook").get() == expected.get()) {
    threading.set_attribute("_profile_hook", hook);
  }
}

void set_profiler_of_all_threads(ProfileFunction function, Object* argument) {
  if (api.PyEval_SetProfileAllThreads != nullptr) {
    api.PyEval_SetProfileAllThreads(function, argument);
  } else {
    for_each_thread([&](Thread* thread) { api._PyEval_SetProfile(thread, function, argument); });
  }
}

}  // namespace

void record_calls(bool wanted) {
  if (!wanted) {
    if (!std::exchange(recording, false)) return;
    replace_hook_of_new_threads(Ref::borrow(joiner), none());
    // From 3.12 on, one sleeping thread that keeps the function slows all the others. Beside a profiler of
    // the program's, each thread has to remove it itself, at its next call.
    if (!program_has_a_profiler()) set_profiler_of_all_threads(nullptr, nullptr);
    return;
  }
  if (program_has_a_profiler()) {
    session::note("--python-calls records nothing while the program has its own sys.setprofile function");
    return;
  }
  static constexpr Method kJoin{"kerntap_profile", join};
  if (joiner == nullptr) joiner = function(kJoin).release();
  recording = true;
  replace_hook_of_new_threads(none(), Ref::borrow(joiner));
  set_profiler_of_all_threads(on_profile_event, joiner);
}

}  // namespace kerntap::interpose::python
