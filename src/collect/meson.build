chunk_reader_sources = files('chunk_reader.cpp')

collect = declare_dependency(
  link_with: static_library('collect',
    chunk_reader_sources,
    'clock.cpp',
    'closing_message.cpp',
    'collector.cpp',
    'flight_window.cpp',
    'process.cpp',
    'procfs.cpp',
    'recording_writer.cpp',
    'requested_cycles.cpp',
    'shared_area.cpp',
    'stored_segment.cpp',
    'whole_run.cpp',
    dependencies: [recording, options],
  ),
  dependencies: [recording, options],
)
