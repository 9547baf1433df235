export = declare_dependency(
  link_with: static_library('export',
    'exporter_process.cpp',
    'recordings_to_traces.cpp',
    dependencies: [analysis, collect, formats, replay],
  ),
  dependencies: [analysis, collect, formats, replay],
)
