formats = declare_dependency(
  dependencies: support,
  link_with: static_library('formats',
    'json_reader.cpp',
    'json_writer.cpp',
    'output_file.cpp',
    'perfetto_reader.cpp',
    'perfetto_writer.cpp',
    'tables_writer.cpp',
    'trace_files.cpp',
    dependencies: [support, isal, threads],
  ),
)
