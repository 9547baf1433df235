// Which spans of the timeline a finding is about.
const SILENT_CAUSES = ["running", "blocked", "gil", "host", "data"];

// Tests of a description, the most exact first.
function testsFor(finding) {
  const isThere = (what) =>
    finding.source ? what.source === finding.source : !what.source && what.function === (finding.function ?? "");
  const isNamed = (what) => finding.message.includes(what.name);
  const caused =
    (...causes) =>
    (what) =>
      causes.includes(what.cause);
  const of =
    (...kinds) =>
    (what) =>
      kinds.includes(what.kind);
  const both =
    (...tests) =>
    (what) =>
      tests.every((test) => test(what));
  const isCollective = (what) =>
    what.kind === "communication" || (what.kind !== "path" && /^(gloo|nccl):/.test(what.name));
  const byKind = {
    sync_in_loop: [both(of("call"), isThere, isNamed), both(of("call"), isNamed)],
    allocation_in_loop: [both(of("call"), isThere, isNamed)],
    pageable_copy: [both(of("copy"), isThere, isNamed)],
    launch_bound: [both(of("kernel"), isThere)],
    exposed_communication: [caused("communication"), isCollective],
    data_wait: [caused("data")],
    gc_pause: [caused("gc")],
    recompile: [caused("compile")],
    straggler: [both(isCollective, isThere), isCollective],
    host_stall: [
      both(caused(...SILENT_CAUSES), isThere, isNamed),
      both(caused(...SILENT_CAUSES), isThere),
      caused("data"),
    ],
    host_bound: [both(caused("operator", "cuda_call"), isThere), caused("operator", "cuda_call")],
    late_start: [both(caused("launch"), isNamed)],
    hang: [both((what) => what.kind !== "path", isThere), (what) => what.unfinished],
  };
  return [
    ...(byKind[finding.kind] ?? []),
    both(of("operator", "kernel"), isThere, isNamed),
    (what) => finding.module && what.kind === "module" && what.module === finding.module,
    (what) => finding.source && what.kind !== "path" && isThere(what),
    both(of("operator", "kernel"), isNamed),
  ];
}

function placesOf(finding) {
  // A straggler shows in the others' waits.
  const isOfRank = (span) =>
    finding.rank === null || finding.kind === "straggler" || span.lane.process.rank === finding.rank;
  for (const test of testsFor(finding)) {
    const spans = spansLike(test).filter(isOfRank);
    if (spans.length) return spans;
  }
  return [];
}

// The longest in the typical step, or else in the slowest, since the first step's would be warm-up.
function bestOf(spans) {
  const isIn = (span, full) => full && span.start < full.end && span.end > full.start;
  const inFull = [0, 1].map((place) => spans.filter((span) => isIn(span, span.lane.process.windows[place])));
  return [...inFull, spans]
    .find(({length}) => length)
    .reduce((best, span) => (lengthOf(span) > lengthOf(best) ? span : best));
}
