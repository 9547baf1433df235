with_nvtx = [cuda_headers, threads, dependency('dl')]
with_runtime = [simgpu_runtime, with_nvtx]

foreach source : ['call_paths.cpp', 'churn.cpp', 'introspect.cpp', 'reused_descriptors.cpp']
  executable(fs.stem(source), source, dependencies: with_runtime)
endforeach
foreach source : ['odd_text.cpp', 'publisher.c', 'scribbler.c', 'signal_counter.c']
  executable(fs.stem(source), source, dependencies: with_nvtx)
endforeach

shared_module('unwinding_module', 'unwinding_module.cpp', dependencies: with_runtime)
foreach name, size : {'small': 200, 'large': 3000}
  shared_module('churn_' + name, 'churn_plugin.cpp',
    cpp_args: ['-DPLUGIN_FUNCTION=plugin_' + name, '-DFRAME_SIZE=@0@'.format(size)],
    dependencies: with_runtime,
  )
endforeach
executable('own_libunwind', 'own_libunwind.c',
  link_with: shared_library('unwind', 'old_libunwind.c', soversion: '8'),
  dependencies: with_runtime,
)
shared_module('last_words', 'last_words.c', dependencies: with_nvtx)
executable('extremes', 'extremes.cpp', dependencies: with_runtime)
foreach runtime, linked : {'sim': simgpu_runtime, 'sim-static': simgpu_static_runtime}
  executable('small_stack', 'small_stack.cpp', name_suffix: runtime, dependencies: [linked, with_nvtx])
endforeach
