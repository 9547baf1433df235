// The timeline's mouse, touch and keys. The plain wheel is left to scroll the page.
const KEY_HELP =
  "Drag to pan; Shift+drag, Ctrl+wheel or a double click to zoom. Keys: W S zoom, A D pan, F fit the selection, 0 all, [ ] previous and next, / search.";

function describePoint(event, {span, slots = []}) {
  if (span) {
    const {words, source} = span.what;
    return showTip(event, spanName(span).slice(0, 200), joined(nanos(lengthOf(span)), words), withoutFolders(source));
  }
  if (!slots.length) return hideTip();
  showTip(
    event,
    `${counted(
      sum(slots, (slot) => slot.count),
      "short span",
    )} left out here`,
  );
}

function listenToPointer(panel) {
  const {canvas, view, painter} = panel;
  let drag = null;
  const scrub = (x) => panel.centre(((x - GUTTER) / (painter.width - GUTTER)) * trace.end);
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    const {offsetX: x, offsetY: y, shiftKey} = event;
    drag = {
      x,
      y,
      from: view.from,
      scroll: panel.scroller.scrollTop,
      mode: y < OVERVIEW ? "scrub" : shiftKey ? "brush" : "pan",
    };
    if (drag.mode === "scrub") scrub(x);
  };
  canvas.onpointermove = (event) => {
    const {offsetX: x, offsetY: y} = event;
    if (!drag) {
      panel.pointerX = x > GUTTER ? x : null;
      return describePoint(event, painter.at(x, y));
    }
    drag.hasMoved ||= Math.hypot(x - drag.x, y - drag.y) > 3;
    if (!drag.hasMoved) return;
    hideTip();
    if (drag.mode === "scrub") return scrub(x);
    if (drag.mode === "brush") return panel.change({brush: [drag.x, x].sort((a, b) => a - b)});
    const length = view.to - view.from;
    panel.scroller.scrollTop = drag.scroll + drag.y - y;
    panel.centre(drag.from + ((drag.x - x) / (painter.width - GUTTER)) * length + length / 2);
  };
  canvas.onpointerup = ({offsetX: x, offsetY: y, shiftKey}) => {
    const isClick = drag && !drag.hasMoved && y >= HEAD;
    drag = null;
    if (view.brush) panel.look(...view.brush.map((edge) => painter.timeAt(edge)));
    panel.change({brush: null});
    if (!isClick) return;
    const {band, span} = painter.at(x, y);
    const folding = band && (x < GUTTER || !band.lane) && (band.process ?? band.lane);
    if (!folding) return panel.select(span);
    const opens = !folding.isOpen;
    if (band.process && opens && !shiftKey) for (const process of trace.processes) process.isOpen = false;
    folding.isOpen = opens;
    if (band.process && opens && (folding.end < view.from || folding.start > view.to)) panel.fit(folding, 0.02);
    panel.layOut();
  };
  canvas.onpointercancel = () => (drag = null);
  canvas.onpointerleave = () => {
    panel.pointerX = null;
    hideTip();
  };
  canvas.ondblclick = ({offsetX: x, offsetY: y}) => {
    const {span} = painter.at(x, y);
    if (span) panel.fit(span);
    else if (x > GUTTER) panel.zoom(0.25);
  };
  const onWheel = (event) => {
    const lines = event.deltaMode ? 30 : 1;
    if (event.ctrlKey || event.metaKey) panel.zoom(Math.exp(clamp(event.deltaY * lines, -50, 50) / 120));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) panel.pan((event.deltaX * lines) / painter.width);
    else return;
    event.preventDefault();
  };
  canvas.addEventListener("wheel", onWheel, {passive: false});
}

function listenToKeys(panel) {
  const actions = [
    [["w", "+", "="], () => panel.zoom(0.7)],
    [["s", "-"], () => panel.zoom(1 / 0.7)],
    [["a", "arrowleft"], () => panel.pan(-0.15)],
    [["d", "arrowright"], () => panel.pan(0.15)],
    [["f"], () => panel.view.selected && panel.fit(panel.view.selected)],
    [["0"], () => panel.look(0, trace.end)],
    [["["], () => panel.selectNeighbour(-1)],
    [["]"], () => panel.selectNeighbour(1)],
    [["/"], () => panel.search.focus()],
    [["escape"], () => panel.clear()],
  ];
  addEventListener("keydown", (event) => {
    const {top, bottom} = panel.scroller.getBoundingClientRect();
    const isMeant = bottom > 0 && top < innerHeight && event.target.type !== "search";
    const action = actions.find(([keys]) => keys.includes(event.key.toLowerCase()));
    if (!isMeant || !action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action[1]();
  });
}
