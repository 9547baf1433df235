// The user's code, with what each line costs beside it.
const sourceFiles = new Map((data.sources ?? []).map((file) => [file.path, file]));
let showSourceFile = null;

function splitSource(source) {
  const colon = source.lastIndexOf(":");
  return [source.slice(0, colon), Number(source.slice(colon + 1))];
}

// A link if the page holds that line.
function sourceLink(source) {
  const [path, number] = splitSource(source);
  const file = sourceFiles.get(path);
  const text = make("code", {title: source}, withoutFolders(source));
  return file?.lines.some(([own]) => own === number) ? link(text, () => showSourceFile(file, number)) : text;
}

// A line's bytes in one of the pools' lists, in the pool where they are most.
function bytesOfLines(list, key) {
  const bytes = new Map();
  for (const row of data.report.memory.flatMap((pool) => pool[list]))
    bytes.set(row.source, Math.max(bytes.get(row.source) ?? 0, row[key]));
  return (path, [number]) => bytes.get(`${path}:${number}`) ?? 0;
}

// Comments, strings and keywords of Python and the C family, a line at a time.
function coloured(text, isPython) {
  const comment = isPython ? "#.*" : "\\/\\/.*";
  const keywords =
    "def|class|return|for|while|if|elif|else|with|import|from|as|in|not|and|or|yield|try|except|lambda|void|int|float|auto|const|struct|__global__";
  const parts = text.split(new RegExp(`(${comment})|("[^"]*"|'[^']*')|\\b(${keywords})\\b`));
  const classes = [null, "comment", "string", "keyword"];
  return parts.map((part, place) => part && (place % 4 ? make("span", {className: classes[place % 4]}, part) : part));
}

function sourceTable(file, wanted) {
  const units = data.path.steps || 1;
  const inTimeline = new Set(trace.descriptions.map(({source}) => source));
  const everyLine = data.sources.flatMap(({path, lines}) => lines.map((line) => [path, line]));
  const columns = [
    [data.path.steps ? "Path / step" : "Path", "critical", (_, line) => line[4] / units, nanos],
    ["GPU, total", "kernel", (_, line) => line[2], nanos],
    ["Host, total", "operator", (_, line) => line[3], nanos],
    ["Held at peak", "copy", bytesOfLines("holders", "bytes"), size],
    ["Allocated", "copy", bytesOfLines("lines", "allocated_bytes"), size],
  ]
    .map(([title, colour, value, format]) => ({
      title,
      colour,
      value,
      format,
      top: most(everyLine, (entry) => value(...entry)),
    }))
    .filter(({top}) => top > 0);
  const rows = file.lines.map((line, place) => {
    const [number, text] = line;
    const cells = columns.map(({colour, value, format, top}) => {
      const amount = value(file.path, line);
      return make(
        "td",
        {className: "meter", style: `--share: ${(100 * amount) / top}%; --colour: var(--${colour})`},
        amount > 0 && format(amount),
      );
    });
    const follows = !place || file.lines[place - 1][0] === number - 1;
    const className = `${follows ? "" : "after-gap"} ${number === wanted ? "wanted" : ""}`;
    const isThere = (what) => what.source === `${file.path}:${number}`;
    const label = inTimeline.has(`${file.path}:${number}`)
      ? link(String(number), () => timelinePanel.showPlaces(spansLike(isThere)))
      : String(number);
    return make(
      "tr",
      {className},
      cells,
      make("td", {className: "faint"}, label),
      make("td", {className: "code"}, coloured(text, file.path.endsWith(".py"))),
    );
  });
  const headings = [
    ...columns.map(({title}) => make("th", {}, title)),
    make("th", {}, "Line"),
    make("th", {className: "text"}, file.path),
  ];
  return make("table", {}, make("thead", {}, make("tr", {}, headings)), make("tbody", {}, rows));
}

function showSources() {
  if (!data.sources.length) return;
  const tabs = data.sources.map((file) => button(withoutFolders(file.path), () => show(file), {title: file.path}));
  const section = addSection("source", "Source", "Source", tabs.length > 1 && tabs);
  const body = make("div", {className: "listing"});
  const stale = make("p", {className: "warning"}, "This file is newer than the trace, so its lines may have moved.");
  const sharing = note(
    "This page holds these lines of source code. To share it without them, write it with ",
    code("--no-source"),
    ".",
  );
  section.append(stale, body, sharing);

  function show(file, number) {
    tabs.forEach((tab, place) => (tab.ariaPressed = data.sources[place] === file));
    stale.hidden = !file.newer;
    body.replaceChildren(sourceTable(file, number));
    const costliest = file.lines.reduce((best, line, place) => (line[4] > file.lines[best][4] ? place : best), 0);
    const row = body.querySelector(".wanted") ?? body.querySelector("tbody").rows[costliest];
    body.scrollTop = row.offsetTop - body.clientHeight / 2;
  }
  showSourceFile = (file, number) => {
    show(file, number);
    section.scrollIntoView();
  };
  show(data.sources[0]);
}
