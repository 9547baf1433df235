// What the timeline says of the span that was clicked.
const isPythonCall = ({name}) => /\(\d+\): |^<built-in /.test(name);

function spansAround(span) {
  const encloses = (other) =>
    other !== span && other.start <= span.start && other.end >= span.end && other.what.kind !== "python";
  return span.lane.kind === "thread" ? span.lane.spans.filter(encloses).map(({what}) => what) : [];
}

function launchOf(span, [call]) {
  if (!span.number) return "The trace does not hold it.";
  const delay = span.start - span.launched;
  const when = `${nanos(Math.abs(delay))} ${delay < 0 ? "later, by a skewed clock" : "earlier"}`;
  return call ? [link(call.what.name, () => timelinePanel.show(call)), ` on ${call.lane.name}, ${when}`] : when;
}

function launchedBy(work) {
  const links = work.slice(0, 5).map((span) =>
    make(
      "div",
      {},
      link(span.what.name, () => timelinePanel.show(span)),
    ),
  );
  return [...links, work.length > 5 && `and ${whole(work.length - 5)} more`];
}

// Traces that hold Python's calls as spans have no other stack.
function stackOf(what, scopes, span) {
  if (what.stack) return callersOf(what.stack);
  if (span?.lane.kind !== "thread") return scopes.filter(isPythonCall);
  const encloses = (other) => other.what.kind === "python" && other.start <= span.start && other.end >= span.end;
  return span.lane.spans
    .filter(encloses)
    .map((other) => ({name: other.what.name}))
    .reverse();
}

function spanDetails(span, partners) {
  const {what, lane} = span;
  const scopes = callersOf(what.scope);
  const around = what.isOnGpu ? scopes.toReversed().filter((scope) => !isPythonCall(scope)) : spansAround(span);
  const isModule = ({name, kind}) => kind === "module" || name.startsWith("nn.Module: ");
  const onPath = lane.kind === "thread" || lane.kind === "stream" ? timeOnPath(span) : null;
  const alike = what.kind === "step" ? [] : lane.spans.filter((other) => other.what.name === what.name);
  const facts = [
    [
      "Time",
      joined(
        nanos(lengthOf(span)) + (what.unfinished ? " and still running at the end" : ""),
        `from ${nanos(span.start)}`,
      ),
    ],
    ["Where", joined(trace.processes.length > 1 && lane.process.title, (lane.process.laneAt[what.lane] ?? lane).name)],
    ["On the path", onPath !== null && (onPath ? nanos(onPath) : "no")],
    [
      "Bytes",
      what.bytes > 0 &&
        joined(size(what.bytes), lengthOf(span) > 0 && metric("B/s")((1e9 * what.bytes) / lengthOf(span))),
    ],
    ["Launch", what.isOnGpu && launchOf(span, partners)],
    ["Launched", !what.isOnGpu && partners.length > 0 && launchedBy(partners)],
    ["Line", what.source && [sourceLink(what.source), what.function && ` in ${what.function}`]],
    ["Module", what.module],
    [
      "Inside",
      around
        .filter((outer) => !isModule(outer))
        .map(({name}) => name)
        .slice(-6)
        .join(" \u203a "),
    ],
    ["Detail", what.detail],
    ["Alike", alike.length > 1 && `${whole(alike.length)} shown on this lane, ${nanos(sum(alike, lengthOf))} in all`],
    ["Full name", what.fullName && code(what.fullName)],
  ];
  const list = facts
    .filter(([, value]) => value)
    .flatMap(([term, value]) => [make("dt", {}, term), make("dd", {}, value)]);
  const frames = stackOf(what, scopes, span).map(({name, source}) =>
    make("li", {}, name, " ", source && sourceLink(source)),
  );
  return [
    make("h3", {}, swatch(what.colour), spanName(span), " ", faint(what.words)),
    make("dl", {}, list),
    frames.length > 0 && make("div", {}, faint("Stack, innermost first"), make("ol", {className: "stack"}, frames)),
  ];
}
