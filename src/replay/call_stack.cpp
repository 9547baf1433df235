#include "replay/call_stack.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace kerntap::replay {
namespace {

using Frames = std::vector<StackFrame>;

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

template <std::size_t Count>
bool starts_with_any(std::string_view text, const std::array<const char*, Count>& prefixes) {
  return std::ranges::any_of(prefixes, [&](const char* prefix) { return text.starts_with(prefix); });
}

template <std::size_t Count>
bool contains_any(std::string_view text, const std::array<const char*, Count>& parts) {
  return std::ranges::any_of(parts,
                             [&](const char* part) { return text.find(part) != std::string_view::npos; });
}

Module module_of(const DefinitionPtr& definition) {
  const std::string_view bytes = text_of(definition);
  if (bytes.empty()) return {};
  const std::string_view build_id = bytes.substr(1, static_cast<unsigned char>(bytes.front()));
  return {std::string(bytes.substr(1 + build_id.size())), std::string(build_id)};
}

bool is_plumbing(const Module& module) {
  return starts_with_any(file_name(module.path),
                         std::array{"libkerntap", "libcupti.so", "libcuda.so", "libcudart"});
}

bool is_interpreter(const StackFrame& frame) {
  const std::string_view name = file_name(frame.module);
  return name == "python" || name == "python3" ||
         starts_with_any(name, std::array{"python3.", "libpython3."});
}
bool is_interpreter_loop(const StackFrame& frame) {
  return frame.name.starts_with("_PyEval_EvalFrameDefault");
}

Frames native_frames(const Definition& stack, Symbolizer* symbolizer) {
  Frames frames;
  const auto addresses = frames_of<wire::NativeFrame>(stack);
  for (std::size_t index = 0; index < addresses.size(); ++index) {
    const Module module = module_of(stack.parts[index]);
    // Further out, the shim's frames are those of a wrapper around a call that CUDA made a callback from.
    if (is_plumbing(module) && (frames.empty() || file_name(module.path).starts_with("libkerntap"))) continue;
    // A return address is the instruction after the call, which may be on another line.
    const std::uint64_t address = addresses[index].address - 1;
    const std::string unnamed =
        fmt::format("{}+{:#x}", module.path.empty() ? "?" : file_name(module.path), address);
    const auto symbols = symbolizer != nullptr && !module.path.empty() ? symbolizer->resolve(module, address)
                                                                       : std::span<const Symbol>();
    if (symbols.empty()) frames.push_back({unnamed, module.path, "", 0});
    for (const Symbol& symbol : symbols)
      frames.push_back({symbol.function.empty() ? unnamed : symbol.function, module.path, symbol.file,
                        symbol.line, symbol.is_transparent});
  }
  const auto is_static_runtime = [](const StackFrame& frame) {
    return starts_with_any(frame.name, std::array{"libcudart_static", "__cudart"});
  };
  frames.erase(frames.begin(), std::ranges::find_if_not(frames, is_static_runtime));
  return frames;
}

// One group for each call to the interpreter's loop, innermost first.
std::vector<Frames> python_groups(const Definition& stack) {
  std::vector<Frames> groups;
  bool group_is_open = false;
  std::size_t part = 0;
  for (const wire::PythonFrame& frame : frames_of<wire::PythonFrame>(stack)) {
    if (!group_is_open) groups.emplace_back();
    groups.back().push_back({std::string(text_of(stack.parts[part])), "",
                             std::string(text_of(stack.parts[part + 1])), frame.line});
    part += 2;
    group_is_open = frame.entry == 0;
  }
  return groups;
}

// Inductor keeps its code in <cache>/xy/cxy<49 more characters>.py, and users often move the cache.
bool is_inductor_code(std::string_view path) {
  const std::string_view name = file_name(path);
  return name.size() == 55 && name.starts_with('c') && name.ends_with(".py") &&
         path.ends_with(fmt::format("/{}/{}", name.substr(1, 2), name));
}

// Text that has no file has a name in angle brackets. Only what was typed at a prompt is the user's.
bool is_generated(std::string_view file) {
  constexpr std::array kPrompts{"<stdin", "<python-input-", "<ipython-input-", "<console>"};
  return (file.starts_with('<') && !starts_with_any(file, kPrompts)) || is_inductor_code(file);
}

bool is_library_code(const StackFrame& frame) {
  constexpr std::array kPackages{"/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3",
                                 "/torchinductor_"};
  constexpr std::array kHeaders{"/usr/include/",    "/include/c++/", "/nvtx3/",       "/include/cccl/",
                                "/include/thrust/", "/include/cub/", "/include/crt/", "/include/cuda_",
                                "/include/cuda/",   "cudafe1.stub.c"};
  constexpr std::array kSystem{"/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/"};
  if (contains_any(frame.file, kPackages) || contains_any(frame.module, kPackages) ||
      contains_any(frame.file, kHeaders))
    return true;
  return frame.is_transparent || is_generated(frame.file) || starts_with_any(frame.module, kSystem) ||
         is_interpreter(frame) || file_name(frame.module).starts_with("libcudart");
}

bool is_launch_stub(const StackFrame& frame) {
  return frame.name.find("__device_stub_") != std::string::npos;
}

// nvcc gives each kernel a host function of the same name, whose line is the kernel's and not the launch's.
// It calls the stub, whose name holds its own, but may have left the stack by a tail call.
bool is_kernel_of(const StackFrame& stub, const StackFrame& caller) {
  std::string_view name = caller.name;
  constexpr std::string_view kAnonymous = "(anonymous namespace)";
  if (const std::size_t at = name.substr(0, name.find('<')).find(kAnonymous);
      at != std::string_view::npos && at == name.find('('))
    name.remove_prefix(at + kAnonymous.size());
  name = name.substr(0, name.find_first_of("(<"));
  name.remove_prefix(name.find_last_of(": ") + 1);
  const auto holds = [&](const std::string& part) { return stub.name.find(part) != std::string::npos; };
  return holds(fmt::format("{}{}", name.size(), name)) || holds(fmt::format("__device_stub_{}", name));
}

// A script is the outermost Python frame, or what runpy runs for `python -m` and for launchers.
void note_scripts(const Frames& frames, PythonLibraries& libraries) {
  std::string_view caller;
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    if (!frame->module.empty() || frame->line == 0) continue;
    const bool is_run = caller.empty() || caller == "_run_code";
    if (is_run && frame->name == "<module>" && frame->file.ends_with(".py") && !is_library_code(*frame))
      libraries.note_script(frame->file);
    caller = frame->name;
  }
}

}  // namespace

Frames merge_stacks(const Definition* native, const Definition* python, Symbolizer* symbolizer) {
  Frames from_native = native != nullptr ? native_frames(*native, symbolizer) : Frames();
  const std::vector<Frames> groups = python != nullptr ? python_groups(*python) : std::vector<Frames>();
  if (groups.empty()) return from_native;

  // Each group takes the place of its interpreter loop. If they cannot be paired, because a stack was cut or
  // the interpreter has no symbols, all Python frames go where the innermost interpreter frame was.
  const bool pairs_up =
      static_cast<std::size_t>(std::ranges::count_if(from_native, is_interpreter_loop)) == groups.size();
  Frames frames;
  auto group = groups.begin();
  for (StackFrame& frame : from_native) {
    if (group == groups.end() || (!pairs_up && (is_interpreter(frame) || is_interpreter_loop(frame)))) break;
    if (is_interpreter_loop(frame)) {
      frames.insert(frames.end(), group->begin(), group->end());
      ++group;
    } else if (!is_interpreter(frame)) {
      frames.push_back(std::move(frame));
    }
  }
  for (; group != groups.end(); ++group) frames.insert(frames.end(), group->begin(), group->end());
  return frames;
}

std::string user_source(const Frames& frames, UserCode& known) {
  note_scripts(frames, known.libraries);
  const StackFrame* stub = nullptr;
  const StackFrame* outside_project = nullptr;
  for (const StackFrame& frame : frames) {
    const bool is_nvcc_code = is_launch_stub(frame) || (stub != nullptr && is_kernel_of(*stub, frame));
    stub = is_launch_stub(frame) ? &frame : nullptr;
    if (is_nvcc_code || frame.file.empty() || frame.line == 0) continue;
    std::optional<bool> is_own = known.paths.is_own(frame.file);
    if (!is_own && !frame.module.empty()) is_own = known.paths.is_own(frame.module);
    if (!is_own && frame.module.empty() && !is_library_code(frame)) {
      if (known.libraries.is_installed(frame.file)) continue;
      if (known.libraries.is_outside_projects(frame.file)) {
        if (outside_project == nullptr) outside_project = &frame;
        continue;
      }
    }
    if (is_own ? *is_own && !frame.is_transparent : !is_library_code(frame))
      return fmt::format("{}:{}", frame.file, frame.line);
  }
  // On a thread that the project's code is not on, a line of doubtful origin is better than none.
  if (outside_project != nullptr) return fmt::format("{}:{}", outside_project->file, outside_project->line);
  // Libraries generate code under this name too, so it is the user's only in a `python -c` with nothing
  // better.
  if (frames.empty() || frames.back().file != "<string>") return {};
  // `multiprocessing` starts its workers with a `python -c` of its own.
  if (frames.size() > 1 && frames.end()[-2].file.find("/multiprocessing/") != std::string::npos) return {};
  return fmt::format("<string>:{}", std::ranges::find(frames, "<string>", &StackFrame::file)->line);
}

}  // namespace kerntap::replay
