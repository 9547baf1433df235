// The order of a report's sections.
function showReport() {
  startFrame(runTitle());
  showHeading();
  showWarnings(data.report.warnings);
  showPath();
  showFindings();
  showTimeline();
  showSources();
  showCharts();
  showModules();
  showFlame(data.flame, `Flame graph of ${data.flame.of} time`);
  showTables();
}

if (data.comparison) showComparison(data.comparison);
else showReport();
