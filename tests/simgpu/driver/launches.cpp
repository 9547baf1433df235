// Modules and launches.
#include <map>
#include <thread>

#include "driver/machine.hpp"
#include "switches.hpp"

namespace simgpu {
namespace {

constexpr std::uint64_t kKernelBaseNs = 2000;
constexpr std::uint64_t kThreadsPerNs = 32;

// No image is parsed: every module holds a kernel of whatever name is asked for.
Function& function_named(const char* name) {
  static auto& functions = *new std::map<std::string, Function>;
  const std::lock_guard lock(machine_mutex());
  const auto [entry, is_new] = functions.try_emplace(name);
  Function& function = entry->second;
  if (is_new) {
    function.name = name;
    for (const auto& [part, ns] : switches().kernel_ns) {
      if (function.name.find(part) != std::string::npos) function.fixed_ns = ns;
    }
  }
  return function;
}

template <class Handle>
Handle any_module() {
  static char module;
  return reinterpret_cast<Handle>(&module);
}

void load_lazily(Function& function) {
  if (function.loaded.load(std::memory_order_relaxed) || function.loaded.exchange(true)) return;
  if (Tool* tool = attached_tool()) tool->overhead(CUPTI_ACTIVITY_OVERHEAD_LAZY_FUNCTION_LOADING, now());
}

template <class Launch>
void launch_cooperatively(CUfunction function, const Launch& p) {
  Operation operation = kernel_of(function, p);
  operation.work.cooperative = true;
  enqueue(resolve(p.hStream), operation);
}

void launch_grid(CUfunction function, unsigned width, unsigned height, CUstream stream) {
  enqueue(resolve(stream), kernel_operation(function, {width, height, 1}, {1, 1, 1}, 0));
}

}  // namespace

Operation kernel_operation(CUfunction handle, std::array<unsigned, 3> grid, std::array<unsigned, 3> block,
                           unsigned shared_memory) {
  require(handle != nullptr, CUDA_ERROR_INVALID_HANDLE);
  auto& function = *reinterpret_cast<Function*>(handle);
  const std::uint64_t blocks = std::uint64_t{grid[0]} * grid[1] * grid[2];
  const std::uint64_t threads = std::uint64_t{block[0]} * block[1] * block[2];
  const std::uint64_t max_threads = device::attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  require(blocks > 0 && threads > 0 && threads <= max_threads);
  load_lazily(function);
  return {
      .work = {.name = function.name.c_str(), .grid = grid, .block = block, .shared_memory = shared_memory},
      .duration =
          function.fixed_ns != 0 ? function.fixed_ns : kKernelBaseNs + blocks * threads / kThreadsPerNs};
}

// It runs on another thread, as on hardware, but the caller waits: later copies take effect when queued.
Operation host_operation(std::function<void()> function) {
  return {.work = {.kind = Work::Kind::Host}, .effect = [function = std::move(function)] {
            std::thread([&function] {
              const InsideScope scope(Inside::HostFunction);
              function();
            }).join();
          }};
}

SIMGPU_BODY(cuModuleLoad) { *p.module = any_module<CUmodule>(); }
SIMGPU_BODY(cuModuleLoadData) { *p.module = any_module<CUmodule>(); }
SIMGPU_BODY(cuModuleLoadDataEx) { *p.module = any_module<CUmodule>(); }
SIMGPU_BODY(cuModuleLoadFatBinary) { *p.module = any_module<CUmodule>(); }
SIMGPU_BODY(cuLibraryLoadData) { *p.library = any_module<CUlibrary>(); }
SIMGPU_BODY(cuModuleGetFunction) { *p.hfunc = reinterpret_cast<CUfunction>(&function_named(p.name)); }
SIMGPU_BODY(cuLibraryGetKernel) { *p.pKernel = reinterpret_cast<CUkernel>(&function_named(p.name)); }
SIMGPU_BODY(cuKernelGetFunction) { *p.pFunc = reinterpret_cast<CUfunction>(p.kernel); }
SIMGPU_BODY(cuFuncGetName) { *p.name = reinterpret_cast<Function*>(p.hfunc)->name.c_str(); }
SIMGPU_IGNORED(cuModuleUnload)
SIMGPU_IGNORED(cuLibraryUnload)
SIMGPU_IGNORED(cuFuncSetAttribute)
SIMGPU_IGNORED(cuFuncSetCacheConfig)
SIMGPU_IGNORED(cuKernelSetAttribute)
SIMGPU_IGNORED(cuTensorMapEncodeTiled)

SIMGPU_BODY(cuFuncGetAttribute) {
  require(p.hfunc != nullptr, CUDA_ERROR_INVALID_HANDLE);
  *p.pi = 0;
  if (p.attrib == CU_FUNC_ATTRIBUTE_NUM_REGS) *p.pi = device::kRegistersPerThread;
  if (p.attrib == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    *p.pi = device::attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
}

SIMGPU_BODY(cuKernelGetAttribute) {
  cuFuncGetAttribute_typed({p.pi, p.attrib, reinterpret_cast<CUfunction>(p.kernel)});
}

SIMGPU_BODY(cuLaunchKernel) { enqueue(resolve(p.hStream), kernel_of(p.f, p)); }
SIMGPU_BODY(cuLaunchKernelEx) { enqueue(resolve(p.config->hStream), kernel_of(p.f, *p.config)); }
SIMGPU_BODY(cuLaunchCooperativeKernel) { launch_cooperatively(p.f, p); }
SIMGPU_BODY(cuLaunch) { launch_grid(p.f, 1, 1, nullptr); }
SIMGPU_BODY(cuLaunchGrid) { launch_grid(p.f, p.grid_width, p.grid_height, nullptr); }
SIMGPU_BODY(cuLaunchGridAsync) { launch_grid(p.f, p.grid_width, p.grid_height, p.hStream); }

SIMGPU_BODY(cuLaunchCooperativeKernelMultiDevice) {
  for (const auto& launch : std::span(p.launchParamsList, p.numDevices))
    launch_cooperatively(launch.function, launch);
}

SIMGPU_BODY(cuLaunchHostFunc) {
  enqueue(resolve(p.hStream), host_operation([p] { p.fn(p.userData); }));
}

SIMGPU_BODY(cuStreamAddCallback) {
  enqueue(resolve(p.hStream), host_operation([p] { p.callback(p.hStream, CUDA_SUCCESS, p.userData); }));
}

}  // namespace simgpu
