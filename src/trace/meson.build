trace = declare_dependency(
  link_with: static_library('trace', 'occupancy.cpp', 'rows.cpp', 'value.cpp', dependencies: [support, cuda_headers]),
  dependencies: support,
)
