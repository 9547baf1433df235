page = fs.read('render/page/frame.html')
page = page.replace('REPORT_STYLE', fs.read('render/page/style.css')).replace('REPORT_SCRIPT', fs.read('render/page/script.js'))
configure_file(input: 'render/page/page_text.hpp.in', output: 'page_text.hpp', configuration: {'PAGE': page})

analysis = declare_dependency(
  dependencies: trace,
  link_with: static_library('analysis',
    'compare/baseline.cpp',
    'compare/changes.cpp',
    'compare/conditions.cpp',
    'compare/gate.cpp',
    'compare/profile.cpp',
    'compare/regressions.cpp',
    'compare/statistics.cpp',
    'compare/time_judge.cpp',
    'render/check_result.cpp',
    'render/html_report.cpp',
    'render/json_report.cpp',
    'render/text_report.cpp',
    'render/text_table.cpp',
    'summary/collectives.cpp',
    'summary/findings.cpp',
    'summary/flame.cpp',
    'summary/measurements.cpp',
    'summary/overview.cpp',
    'summary/summary.cpp',
    'summary/totals.cpp',
    'summary/usage.cpp',
    'walk/names.cpp',
    'walk/timeline.cpp',
    'walk/walker.cpp',
    cpp_args: '-fwrapv',  # a damaged trace can hold times whose sums overflow
    dependencies: trace,
  ),
)
