transport_sources = files(
  'writer/chunk_writer.cpp',
  'writer/stream.cpp',
)

interpose_sources = transport_sources + files(
  'core/connection.cpp',
  'core/cycles.cpp',
  'core/segments.cpp',
  'core/service_thread.cpp',
  'core/session.cpp',
  'host/launch_context.cpp',
  'sources/all_sources.cpp',
  'sources/cuda/cuda_calls.cpp',
  'sources/cuda/cupti/activity.cpp',
  'sources/cuda/cupti/buffers.cpp',
  'sources/cuda/cupti/callbacks.cpp',
  'sources/cuda/cupti/gpu_records.cpp',
  'sources/cuda/cupti/graph_callbacks.cpp',
  'sources/cuda/cupti/graph_nodes.cpp',
  'sources/cuda/cupti/libcupti.cpp',
  'sources/cuda/wrappers/real_function.cpp',
  'sources/nvtx/injection.cpp',
  'sources/nvtx/ranges.cpp',
  'sources/nvtx/strings.cpp',
  'sources/python/api.cpp',
  'sources/python/frames.cpp',
  'sources/python/function_calls.cpp',
  'sources/python/garbage_collection.cpp',
  'sources/python/interpreter.cpp',
  'sources/python/python_stack.cpp',
  'sources/python/saved_stacks.cpp',
  'sources/torch/attachment.cpp',
  'sources/torch/backward_passes.cpp',
  'sources/torch/captured_operators.cpp',
  'sources/torch/collective_metadata.cpp',
  'sources/torch/compiled_regions.cpp',
  'sources/torch/gloo.cpp',
  'sources/torch/libtorch.cpp',
  'sources/torch/memory.cpp',
  'sources/torch/operators.cpp',
  'sources/torch/optimizer_steps.cpp',
  'sources/torch/original.cpp',
  'sources/torch/shapes.cpp',
  'sources/torch/user_ranges.cpp',
  'stacks/fork_guard.cpp',
  'stacks/frame_rule.cpp',
  'stacks/modules.cpp',
  'stacks/native_stack.cpp',
  'stacks/stack_memo.cpp',
  'stacks/unwinder.cpp',
  'writer/facts.cpp',
  'writer/kept.cpp',
  'writer/recorder.cpp',
  'writer/thread_state.cpp',
)

# No exceptions: a frame with clean-ups would bring our private copy of the unwinder into the program's
# throws and thread cancellations, and the two copies do not mix.
# One event passes through several files, so they are optimised together.
shim_args = ['-fno-exceptions', '-fno-plt', '-fno-semantic-interposition', '-flto', '-U_GLIBCXX_ASSERTIONS']

interpose = declare_dependency(
  sources: interpose_sources,
  compile_args: shim_args,
  link_args: [shim_args, '-flto-partition=one'],
  dependencies: [wire, cuda_headers, threads, dependency('dl')],
)
