options_library = static_library('options',
  'command_line.cpp',
  'config_file.cpp',
  'flag_parser.cpp',
  'kineto_keys.cpp',
  'options.cpp',
  'request.cpp',
  'table.cpp',
  'parsing.cpp',
  dependencies: [support, wire, boost_program_options],
)
options = declare_dependency(link_with: options_library, dependencies: [support, wire, boost_program_options])
