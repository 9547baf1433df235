// Scales and axes for the charts.
const PLOT = {width: 600, height: 240, left: 74, right: 14, top: 10, bottom: 26};

// Round values from zero up to `length`, about that many.
function roundTicks(length, count, unit = 1) {
  const rough = Math.max(length / Math.max(count, 1), 1) / unit;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power * unit;
  return Array.from({length: Math.floor(length / step) + 1}, (_, index) => index * step);
}

const linearAxis = (top, format, unit) => ({
  share: (value) => value / (top || 1),
  ticks: roundTicks(top, 5, unit),
  format,
});

function logAxis(least, top, format) {
  const [low, high] = [Math.floor(Math.log10(least)), Math.floor(Math.log10(top)) + 1];
  const stride = Math.ceil((high - low) / 7);
  const ticks = Array.from({length: Math.floor((high - low) / stride) + 1}, (_, index) => 10 ** (low + index * stride));
  return {share: (value) => (Math.log10(value) - low) / (high - low), ticks, format, least: 10 ** low, top: 10 ** high};
}

// Gives the drawing, and the functions that place a value in it.
function plot(label, across, up) {
  const {width, height, left, right, top, bottom} = PLOT;
  const x = (value) => left + across.share(value) * (width - left - right);
  const y = (value) => height - bottom - up.share(value) * (height - top - bottom);
  const drawing = makeSvg("svg", {viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label});
  for (const tick of up.ticks) {
    drawing.append(makeSvg("line", {class: "grid", x1: left, x2: width - right, y1: y(tick), y2: y(tick)}));
    drawing.append(
      makeSvg("text", {x: left - 6, y: y(tick) + 4, "text-anchor": "end"}, tick ? withoutZeros(up.format(tick)) : "0"),
    );
  }
  for (const tick of across.ticks) {
    const anchor = x(tick) > width - 40 ? "end" : "middle";
    drawing.append(
      makeSvg("text", {x: x(tick), y: height - 8, "text-anchor": anchor}, withoutZeros(across.format(tick))),
    );
  }
  return {drawing, x, y};
}

const polyline = (points, attributes) => makeSvg("polyline", {points: points.join(" "), ...attributes});
const card = (id, title, ...children) => make("figure", {id}, make("h3", {}, title), ...children);
