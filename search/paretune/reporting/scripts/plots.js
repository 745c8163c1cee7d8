// What all plots share. They are SVG, because WebGL is often disabled on office machines.

import { data, downsample, range, selectEntry } from "#report/data.js";
import { appendUnit, formatScore, getEntryTitle, getMetricName } from "#report/format.js";

const pageStyle = getComputedStyle(document.body);
export const getColor = (name) => pageStyle.getPropertyValue(`--${name}`);

// Plotly parses a subset of HTML in every label.
export const escapeMarkup = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
export const sortFinite = (values) => values.filter(Number.isFinite).sort((a, b) => a - b);

export function getQuantile(sorted, fraction) {
  const position = fraction * (sorted.length - 1);
  return (sorted[Math.floor(position)] + sorted[Math.ceil(position)]) / 2;
}

// Bounds that hold all of `required`, and those of `optional` that are inside Tukey's outer fences.
export function getBounds(required, optional = []) {
  const sorted = sortFinite(optional);
  const [lower, upper] = [getQuantile(sorted, 0.25), getQuantile(sorted, 0.75)];
  const margin = 3 * (upper - lower) || Math.abs(upper);
  const inliers = sorted.filter((value) => value >= lower - margin && value <= upper + margin);
  const shown = sortFinite([...inliers, ...required]);
  if (!shown.length) return [0, 1];
  const [low, high] = [shown[0], shown.at(-1)];
  const padding = high - low > 1e-12 * Math.abs(high) ? 0 : 0.01 * Math.abs(high) || 1; // for equal values
  return [low - padding, high + padding];
}

export function makeAxis(title, [low, high] = [], isLog = low > 0 && high > 8 * low) {
  const axis = {
    title: { text: escapeMarkup(title), standoff: 8, font: { size: 13 } },
    type: isLog ? "log" : "linear",
    gridcolor: "#edf0f4",
    linecolor: getColor("border"),
    showline: true,
    zeroline: false,
    automargin: true,
    exponentformat: "B",
    minexponent: 5,
    separatethousands: true,
  };
  if (low === undefined) return axis;
  const [start, end] = isLog ? [Math.log10(low), Math.log10(high)] : [low, high];
  const margin = 0.07 * (end - start);
  const ticks = isLog ? makeLogTicks(start - margin, end + margin) : {};
  return { ...axis, ...ticks, range: [start - margin, end + margin] };
}

// Plotly's default log ticks read "2, 5, 0.1, 2, 5".
function makeLogTicks(start, end) {
  const decades = end - start;
  if (decades < 0.5) return {};
  const steps = decades > 2.6 ? [1] : decades > 1.8 ? [1, 3] : decades > 1.3 ? [1, 2, 5] : [1, 2, 3, 5];
  const powers = range(Math.ceil(decades) + 1).map((index) => Math.floor(start) + index);
  const tickvals = downsample(powers, 8).flatMap((power) => steps.map((step) => Number(`${step}e${power}`)));
  return { tickvals, ticktext: tickvals.map((value) => formatScore(value, 1)) };
}

export function makeMetricAxis(metricIndex, bounds) {
  const { unit, maximize } = data.metrics[metricIndex];
  return makeAxis(appendUnit(getMetricName(metricIndex), unit), bounds, maximize ? false : undefined);
}

// A trace of models or trials. A click on one of its points selects that entry.
export function makeEntryTrace(name, entries, { getX, getY, describeEntry, marker }) {
  return {
    name,
    mode: "markers",
    x: entries.map(getX),
    y: entries.map(getY),
    customdata: entries.map((entry) => entry.name),
    hovertext: entries.map((entry) =>
      [getEntryTitle(entry), ...describeEntry(entry)].map(escapeMarkup).join("<br>"),
    ),
    hoverinfo: "text",
    marker,
  };
}

export function drawPlot(node, traces, layout) {
  const isNew = !node.data;
  const defaults = {
    font: { family: pageStyle.fontFamily, size: 12, color: getColor("text") },
    margin: { l: 10, r: 14, t: 10, b: 10 },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom" },
    hovermode: "closest",
    hoverlabel: {
      bgcolor: "#fff",
      bordercolor: getColor("grey"),
      font: { color: getColor("text") },
      align: "left",
    },
  };
  const options = { displayModeBar: false, responsive: true, typesetMath: false, doubleClick: "reset" };
  Plotly.react(
    node,
    traces.filter((trace) => trace.x.length),
    { ...defaults, ...layout },
    options,
  );
  if (!isNew) return;
  // Deferred, so that the plot is not redrawn inside its own event handler.
  node.on("plotly_click", ({ points }) => setTimeout(selectEntry, 0, points[0].customdata));
  // Plotly would turn a swipe into a zoom. Without touch events it scrolls the page, and a tap is still a click.
  node.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
}
