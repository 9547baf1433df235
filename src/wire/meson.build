# The shim needs the headers alone.
wire = declare_dependency(include_directories: src_include)

recording = declare_dependency(
  link_with: static_library('recording', 'recording_format.cpp', dependencies: [wire, support]),
  dependencies: [wire, support],
)
