// Tables that sort and filter, and the tree of modules.
// A column is [heading, key, format]; one with no format is text. Columns that hold nothing are left out.
const usedColumns = (rows, columns) => columns.filter(([, key], place) => !place || rows.some((row) => row[key]));

function tableCell(row, [, key, format], top) {
  if (!format)
    return make(
      "td",
      {className: "text", title: row[key] ?? ""},
      key === "source" && row[key] ? sourceLink(row[key]) : (row[`short_${key}`] ?? row[key]),
    );
  const cell = make("td", {}, row[key] === null || row[key] === undefined ? "" : format(row[key], row));
  if (top)
    Object.assign(cell, {className: "meter", style: `--share: ${(100 * row[key]) / top}%; --colour: var(--operator)`});
  return cell;
}

function dataTable(id, allRows, allColumns, leftOut = 0) {
  const columns = usedColumns(allRows, allColumns);
  const measured = columns.find(([, key]) => key.endsWith("us"));
  const top = measured && most(allRows, (row) => row[measured[1]]);
  const rows = [...allRows];
  let shown = 15;
  const body = make("tbody");
  const more = button("", () => draw((shown *= 10)));
  const filter = make("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: "Filter rows",
    oninput: () => draw(),
    hidden: rows.length <= shown,
  });
  function draw() {
    const wanted = filter.value.toLowerCase();
    const kept = rows.filter((row) =>
      columns.some(([, key, format]) => !format && (row[key] ?? "").toLowerCase().includes(wanted)),
    );
    body.replaceChildren(
      ...kept.slice(0, shown).map((row) =>
        make(
          "tr",
          {},
          columns.map((column) => tableCell(row, column, column === measured && top)),
        ),
      ),
    );
    more.hidden = kept.length <= shown;
    more.textContent = more.hidden ? "" : `Show more (${whole(kept.length - shown)} hidden)`;
  }
  const headings = columns.map(([heading, key, format]) => {
    const cell = make("th", {className: format ? "" : "text"});
    function sort() {
      const descending = cell.ariaSort ? cell.ariaSort === "ascending" : Boolean(format);
      for (const other of headings) other.ariaSort = null;
      cell.ariaSort = descending ? "descending" : "ascending";
      const value = (row) => row[`short_${key}`] ?? row[key] ?? "";
      rows.sort((a, b) => (descending ? -1 : 1) * ((value(a) > value(b)) - (value(a) < value(b))));
      draw();
    }
    cell.append(button(heading, sort));
    return cell;
  });
  draw();
  const table = make("table", {}, make("thead", {}, make("tr", {}, headings)), body);
  const rest = leftOut > 0 && faint(`The page leaves out ${counted(leftOut, "smaller row")}; --json has all.`);
  return make(
    "div",
    {id},
    make("div", {className: "wide"}, table),
    make("div", {className: "tools"}, filter, more, rest),
  );
}

// A table is [id, title, rows, columns, rows left out]. One is in view at a time.
function showTabbed(tables) {
  const filled = tables.filter(([, , rows]) => rows.length);
  if (!filled.length) return;
  const panels = filled.map(([id, , ...rest]) => dataTable(id, ...rest));
  const tabs = filled.map(([, title], place) => button(title, () => choose(place)));
  function choose(chosen) {
    panels.forEach((panel, place) => (panel.hidden = place !== chosen));
    tabs.forEach((tab, place) => (tab.ariaPressed = place === chosen));
  }
  addSection("tables", "Tables", "Tables", tabs).append(...panels);
  choose(0);
}

function showTables() {
  const {report, path} = data;
  const leftOut = report.rows_left_out;
  const timed = (heading, key = `${heading.toLowerCase().replace(" ", "_")}_us`) => [heading, key, time];
  const count = (heading, key = heading.toLowerCase()) => [heading, key, whole];
  const [name, source, where, func] = ["Name", "Source", "Trace", "Function"].map((text) => [text, text.toLowerCase()]);
  const times = [count("Count"), timed("Total"), timed("Mean"), timed("Max")];
  const nested = [count("Count"), timed("Total"), timed("Self"), timed("GPU")];
  const work = [
    ["FLOPs", "flops", flopCount],
    ["Rate", "flops_per_second", flopRate],
  ];
  const listed = (id, title, key, columns) => [id, title, report[key], columns, leftOut[key]];
  const ofTraces = (rows) =>
    report.traces.flatMap((one) => {
      const label =
        joined(["cycle", "rank"].map((key) => one[key] !== null && `${key} ${one[key]}`)) || withoutFolders(one.path);
      return rows(one).map((row) => ({...row, trace: label}));
    });
  const beside = (part, row) => (row.duration_us || row.gpu_us ? [{...row, part}] : []);
  const parts = report.path.parts.map((part) => ({...part, cause: path.words[part.cause]}));
  showTabbed([
    listed("kernels", "Kernels", "kernels", [name, ...times]),
    listed("ops", "Operators", "ops", [name, ...nested, ...work]),
    [
      "parts",
      "Critical path",
      parts,
      [
        name,
        ["Cause", "cause"],
        source,
        ["Module", "module"],
        [path.steps ? "Per step" : "Time", "us", perStep],
        ["Share", "us", (us) => percent(us, path.total_us)],
      ],
      leftOut.parts,
    ],
    listed("lines", "Lines", "lines", [source, func, count("Count"), timed("GPU"), timed("Host"), ...work]),
    listed("shapes", "By shape", "ops_by_shape", [name, ["Shapes", "shapes"], ...nested, ...work]),
    listed("copies", "Copies", "copies", [name, ...times, ["Bytes", "bytes", size]]),
    listed("calls", "CUDA calls", "calls", [name, ...times]),
    listed("ranges", "Ranges", "ranges", [name, ...nested]),
    listed("compiled", "Compiled", "compiled", [name, func, source, ...nested]),
    [
      "streams",
      "Streams",
      ofTraces((one) => one.gpu.streams),
      [
        where,
        ["Device", "device", String],
        ["Stream", "stream", String],
        timed("Busy"),
        timed("Host wait"),
        timed("Kernel wait"),
        timed("Other wait"),
      ],
    ],
    [
      "outside",
      "Outside steps",
      ofTraces((one) => [...beside("start-up", one.start_up), ...beside("the rest", one.outside_steps)]),
      [where, ["Part", "part"], timed("Duration"), timed("GPU"), count("Kernels"), count("Syncs")],
    ],
  ]);
}

function showModules() {
  const rows = data.report.module_tree.map((row) => ({...row, host_us: row.forward_us + row.backward_us}));
  if (!rows.length) return;
  const weight = rows.some((row) => row.gpu_us) ? "gpu_us" : "host_us";
  const top = most(rows, (row) => row[weight]);
  const columns = usedColumns(rows, [
    ["Class", "class"],
    ["Calls", "count", whole],
    [weight === "gpu_us" ? "GPU" : "Host", weight, time],
    ["On the path", "path_us", time],
    ["GPU forward", "gpu_forward_us", time],
    ["GPU backward", "gpu_backward_us", time],
    ["Host forward", "forward_us", time],
    ["Host backward", "backward_us", time],
    ["FLOPs", "flops", flopCount],
    ["Rate", "flops_per_second", flopRate],
  ]);
  const body = make("tbody");
  for (const row of rows) row.isOpen = row[weight] >= top / 4;
  function draw() {
    let closedAt = Infinity;
    body.replaceChildren();
    rows.forEach((row, place) => {
      if (row.depth > closedAt) return;
      closedAt = row.isOpen ? Infinity : row.depth;
      const isParent = rows[place + 1]?.depth > row.depth;
      const flip = () => draw((row.isOpen = !row.isOpen));
      const label = isParent ? button(row.label, flip, {className: "link", ariaExpanded: row.isOpen}) : row.label;
      const remarks = faint(" ", joined(row.instances > 1 && `\u00d7${row.instances}`, row.compiled && "compiled"));
      const first = make(
        "td",
        {className: "text", style: `padding-left: ${24 + 16 * row.depth}px`},
        label,
        remarks,
        row.odd && make("b", {className: "worse"}, " unlike its peers"),
      );
      body.append(
        make(
          "tr",
          {},
          first,
          columns.map((column) => tableCell(row, column, column[1] === weight && top)),
        ),
      );
    });
  }
  draw();
  const headings = [["Module"], ...columns].map(([heading, , format]) =>
    make("th", {className: format ? "" : "text"}, heading),
  );
  const table = make("table", {}, make("thead", {}, make("tr", {}, headings)), body);
  addSection("modules", "Modules", "Modules", faint("Totals, with each module's children")).append(
    make("div", {className: "wide"}, table),
  );
  const leftOut = data.report.rows_left_out.module_tree;
  if (leftOut) main.lastChild.append(note(`The page leaves out the last ${counted(leftOut, "row")}; --json has all.`));
}
