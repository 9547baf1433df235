// A flame graph, of one run or of the difference between two.
const FLAME_ROW = 20;

function flameTree(frames) {
  const path = [];
  for (const [depth, name, ...times] of frames) {
    const node = {name, times, children: [], parent: path[depth - 1]};
    node.parent?.children.push(node);
    path[depth] = node;
  }
  return path[0];
}

// A long chain of callers that hold everything says nothing, and would push the rest out of view.
function foldTrunk(root) {
  const trunk = [root];
  const holdsAll = (node) => node.times.every((ns, side) => ns === root.times[side]);
  while (trunk.at(-1).children.length === 1 && holdsAll(trunk.at(-1).children[0])) trunk.push(trunk.at(-1).children[0]);
  if (trunk.length < 7) return;
  const kept = trunk.at(-3);
  Object.assign(root, {
    name: `all, through ${trunk.length - 4} outer callers`,
    children: [kept],
    folded: trunk.slice(1, -3).map(({name}) => name),
  });
  kept.parent = root;
}

// In a comparison each frame's own time counts with the longer of its two sides, so that what is gone shows too.
function weigh(node) {
  const own = node.times.map((ns, side) => ns - sum(node.children, (child) => child.times[side]));
  return (node.weight = Math.max(...own, 0) + sum(node.children, weigh));
}

function flameColour(node, of) {
  if (node.times.length === 2) {
    const [before, after] = node.times;
    const change = (after - before) / Math.max(before, after, 1);
    return `color-mix(in srgb, var(--${change > 0 ? "worse" : "better"}) ${Math.min(200 * Math.abs(change), 100)}%, var(--idle))`;
  }
  const isKernel = of === "GPU" && !node.children.length;
  const isCode = /:\d+\)$|^<built-in/.test(node.name);
  const colour = isKernel
    ? /nccl/.test(node.name)
      ? "communication"
      : "kernel"
    : isCode
      ? "python"
      : /^nn\.Module: | \(([A-Z]\w*|module)\)$/.test(node.name)
        ? "module"
        : node.name.includes("::")
          ? "operator"
          : "range";
  return `color-mix(in srgb, var(--${colour}) ${100 - 9 * (hashOf(node.name) % 3)}%, white)`;
}

function flameWords(node, root) {
  const [before, after] = node.times;
  if (after === undefined) return `${nanos(before)}, ${percent(before, root.times[0])}`;
  const change = !before ? "new" : !after ? "gone" : signed(after - before, (ns) => percent(ns, before));
  return `${nanos(before)} to ${nanos(after)} (${change})`;
}

function showFlame({of, frames}, title, ...remarks) {
  if (frames.length < 2) return;
  const root = flameTree(frames);
  foldTrunk(root);
  weigh(root);
  const graph = make("div", {id: "flame"});
  const search = make("input", {
    type: "search",
    placeholder: "Highlight",
    ariaLabel: "Highlight frames",
    oninput: () => zoom(focus),
  });
  let focus = root;

  function zoom(target) {
    focus = target;
    const wanted = search.value.toLowerCase();
    const boxes = [];
    let rows = 0;
    function box(node, depth, left, width) {
      const style = `top: ${depth * FLAME_ROW}px; left: ${left}%; width: ${width}%; background: ${flameColour(node, of)}`;
      const className = node.name.toLowerCase().includes(wanted) ? "" : "dim";
      const words = flameWords(node, root);
      const name = node.name.replace(/^nn\.Module: /, "");
      const label = width > 2 && (width > 25 ? joined(name, words) : name);
      boxes.push(
        withTip(
          button(label, () => zoom(node), {style, className, tabIndex: width > 2 ? 0 : -1}),
          node.name,
          words,
          node.folded?.slice(-30),
        ),
      );
      rows = Math.max(rows, depth + 1);
    }
    function subtree(node, depth, left) {
      const width = (100 * node.weight) / focus.weight;
      if (!(width >= 0.2)) return;
      box(node, depth, left, width);
      for (const child of node.children.sort((a, b) => b.weight - a.weight)) {
        subtree(child, depth + 1, left);
        left += (100 * child.weight) / focus.weight;
      }
    }
    const ancestors = [];
    for (let node = focus.parent; node; node = node.parent) ancestors.unshift(node);
    ancestors.forEach((node, depth) => box(node, depth, 0, 100));
    subtree(focus, ancestors.length, 0);
    graph.replaceChildren(...boxes);
    graph.style.height = `${rows * FLAME_ROW}px`;
  }

  const tools = [faint("Click a frame to zoom"), search, button("Reset", () => zoom(root))];
  addSection("flames", "Flame graph", title, tools).append(make("div", {className: "listing"}, graph), ...remarks);
  zoom(root);
}
