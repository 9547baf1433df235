"use strict";
const {report, flame} = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");

// Strings among `children` become text nodes, so names are never read as markup.
function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function scaled(value, step, units) {
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit + 1 < units.length; unit++) value /= step;
  return `${unit && value < 999.5 ? value.toPrecision(3) : Math.round(value)} ${units[unit]}`;
}
const time = (us) => scaled(us * 1000, 1000, ["ns", "us", "ms", "s"]);
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const whole = (count) => count.toLocaleString("en");
const percent = (part, all) => `${((100 * part) / all).toFixed(1)}%`;

function label(trace) {
  const parts = ["cycle", "rank"].filter((key) => trace[key] !== null).map((key) => `${key} ${trace[key]}`);
  return parts.join(", ") || trace.path.split("/").pop();
}

function showHeading() {
  const count = report.traces.length;
  const facts = [count === 1 ? report.traces[0].path : `${count} traces`, report.gpus.join(", ") || "no GPU work"];
  const steps = report.step_time;
  if (steps) facts.push(`step time: median ${time(steps.median_us)}, 95th percentile ${time(steps.p95_us)}`);
  main.append(make("h1", {}, "kerntap report"), make("p", {className: "faint"}, facts.join(" \u00b7 ")));
  for (const warning of report.warnings) main.append(make("p", {className: "warning"}, warning));
}

function showFindings() {
  const section = make("section", {id: "findings"}, make("h2", {}, "Findings"));
  if (!report.findings.length) section.append(make("p", {className: "faint"}, "None."));
  for (const finding of report.findings) {
    const place = [finding.source, finding.function && `in ${finding.function}`].filter(Boolean).join(" ");
    const text = make("div", {}, make("p", {}, finding.message), make("p", {}, make("code", {}, place)));
    text.append(make("p", {className: "faint"}, finding.remedy));
    section.append(make("div", {className: "finding"}, make("b", {}, time(finding.cost_us)), text));
  }
  main.append(section);
}

function showUsage() {
  const parts = [
    ["compute", "compute_us", "compute"],
    ["communication", "exposed_communication_us", "exposed communication"],
    ["copy", "exposed_copy_us", "exposed copies"],
    ["idle", "idle_us", "idle"],
  ];
  const ofDevices = (trace) => trace.gpu.devices.map((gpu) => ({...trace, gpu, rank: gpu.rank, several: trace.gpu.devices.length > 1}));
  const traces = report.traces.flatMap(ofDevices).filter((trace) => trace.gpu.span_us > 0);
  if (!traces.length) return;
  const legend = make("p", {className: "legend"});
  for (const [className, , name] of parts) legend.append(make("span", {}, make("i", {className}), name));
  const bars = make("div", {className: "bars"});
  for (const trace of traces) {
    const bar = make("div", {className: "bar"});
    for (const [className, key, name] of parts) {
      const share = percent(trace.gpu[key], trace.gpu.span_us);
      const title = `${name}: ${time(trace.gpu[key])}`;
      bar.append(make("div", {className, title, style: `width: ${share}`}, parseFloat(share) > 5 ? share : ""));
    }
    const name = make("span", {title: trace.path}, (trace.several ? `GPU ${trace.gpu.device}, ` : "") + label(trace));
    bars.append(make("div", {className: "usage"}, name, bar, make("span", {}, time(trace.gpu.span_us))));
  }
  main.append(make("section", {id: "usage"}, make("h2", {}, "Where the GPU's time went"), legend, bars));
}

function flameTree() {
  const path = [{name: "all", ns: 0, children: []}];
  for (const [ns, shared, ...names] of flame.paths) {
    path.length = shared + 1;
    for (const name of names) {
      const node = {name, ns: 0, children: [], parent: path.at(-1)};
      node.parent.children.push(node);
      path.push(node);
    }
    for (const node of path) node.ns += ns;
  }
  return path[0];
}

function flameColour(node) {
  let hash = 0;
  for (const letter of node.name.slice(0, 80)) hash = (hash * 31 + letter.charCodeAt(0)) % 997;
  const isKernel = flame.of === "GPU" && !node.children.length;
  const hue = isKernel ? 140 : /\.py[:(]/.test(node.name) ? 205 : 28;
  return `hsl(${hue + (hash % 20)} 62% ${68 + (hash % 11)}%)`;
}

function showFlame() {
  if (!flame.paths.length) return;
  const rowHeight = 20;
  const root = flameTree();
  const graph = make("div", {id: "flame"});
  const search = make("input", {type: "search", placeholder: "Highlight", ariaLabel: "Highlight frames"});
  let focus = root;

  function draw() {
    const wanted = search.value.toLowerCase();
    let rows = 0;
    function box(node, depth, left, width) {
      const title = `${node.name}\n${time(node.ns / 1000)}, ${percent(node.ns, root.ns)}`;
      const style = `top: ${depth * rowHeight}px; left: ${left}%; width: ${width}%; background: ${flameColour(node)}`;
      const className = node.name.toLowerCase().includes(wanted) ? "" : "dim";
      graph.append(make("button", {title, style, className, onclick: () => zoom(node)}, width > 2 ? node.name : ""));
      rows = Math.max(rows, depth + 1);
    }
    function subtree(node, depth, left) {
      const width = (100 * node.ns) / focus.ns;
      if (width < 0.15) return;
      box(node, depth, left, width);
      for (const child of node.children.sort((a, b) => b.ns - a.ns)) {
        subtree(child, depth + 1, left);
        left += (100 * child.ns) / focus.ns;
      }
    }
    graph.replaceChildren();
    const ancestors = [];
    for (let node = focus.parent; node; node = node.parent) ancestors.unshift(node);
    ancestors.forEach((node, depth) => box(node, depth, 0, 100));
    subtree(focus, ancestors.length, 0);
    graph.style.height = `${rows * rowHeight}px`;
  }
  function zoom(node) {
    focus = node;
    draw();
  }

  search.oninput = draw;
  const hint = make("span", {className: "faint"}, "Click a frame to zoom");
  const reset = make("button", {onclick: () => zoom(root)}, "Reset");
  const title = make("h2", {}, `Flame graph of ${flame.of} time`);
  main.append(make("section", {}, make("div", {className: "tools"}, title, hint, search, reset), graph));
  draw();
}

// A column is [heading, key, format]; one with no format is text.
function showTable(id, title, rows, columns) {
  if (!rows.length) return;
  let shown = 12;
  const body = make("tbody", {});
  const more = make("button", {className: "more", onclick: () => draw((shown *= 10))});
  function draw() {
    body.replaceChildren();
    for (const row of rows.slice(0, shown)) {
      const cells = columns.map(([, key, format]) => {
        if (format) return make("td", {}, format(row[key]));
        return make("td", {className: "text", title: row[key] ?? ""}, row[`short_${key}`] ?? row[key] ?? "");
      });
      body.append(make("tr", {}, ...cells));
    }
    more.textContent = `Show more (${whole(rows.length - shown)} hidden)`;
    more.hidden = rows.length <= shown;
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
    cell.append(make("button", {onclick: sort}, heading));
    return cell;
  });
  const table = make("table", {}, make("thead", {}, make("tr", {}, ...headings)), body);
  main.append(make("section", {id}, make("h2", {}, title), table, more));
  draw();
}

function showTables() {
  const ofTraces = (rows) => report.traces.flatMap((trace) => rows(trace).map((row) => ({...row, trace: label({...trace, rank: row.rank ?? trace.rank})})));
  const timed = (heading, key = `${heading.toLowerCase().replace(" ", "_")}_us`) => [heading, key, time];
  const counted = (heading, key = heading.toLowerCase()) => [heading, key, whole];
  const [name, source, trace, func] = ["Name", "Source", "Trace", "Function"].map((text) => [text, text.toLowerCase()]);
  const times = [counted("Count"), timed("Total"), timed("Mean"), timed("Max")];
  const nested = [counted("Count"), timed("Total"), timed("Self"), timed("GPU")];
  const rest = (step, row) => (row.duration_us || row.gpu_us ? [{...row, step}] : []);
  const stepsAndRest = (of) => [...rest("start-up", of.start_up), ...of.steps, ...rest("the rest", of.outside_steps)];
  const peaks = (of) => Object.entries(of.peak_memory_bytes).map(([device, bytes]) => ({device, bytes}));

  showTable("kernels", "Kernels", report.kernels, [name, ...times]);
  showTable("lines", "Source lines", report.lines, [source, func, counted("Count"), timed("GPU"), timed("Host")]);
  showTable("copies", "Copies", report.copies, [name, ...times, ["Bytes", "bytes", (bytes) => (bytes ? size(bytes) : "-")]]);
  showTable("calls", "CUDA calls", report.calls, [name, ...times]);
  showTable("ops", "Operators", report.ops, [name, ...nested]);
  showTable("shapes", "Operators by shape", report.ops_by_shape, [name, ["Shapes", "shapes"], ...nested]);
  showTable("ranges", "Ranges", report.ranges, [name, ...nested]);
  showTable("compiled", "Compiled regions", report.compiled, [name, func, source, ...nested]);
  showTable("delays", "Late ranks", report.ranks.delays, [
    ["Collective", "collective"], counted("Rank"), counted("Times last", "times_last"), timed("Others wait", "wait_us"),
  ]);
  showTable("steps", "Steps", ofTraces(stepsAndRest), [
    trace, ["Step", "step", String], timed("Duration"), timed("GPU"), counted("Kernels"), counted("Syncs"),
  ]);
  showTable("streams", "Streams", ofTraces((of) => of.gpu.streams), [
    trace, counted("Device"), counted("Stream"), timed("Busy"), timed("Host wait"), timed("Kernel wait"), timed("Other wait"),
  ]);
  showTable("memory", "Peak memory", ofTraces(peaks), [trace, ["Device", "device"], ["Peak", "bytes", size]]);
}

showHeading();
showFindings();
showUsage();
showFlame();
showTables();
