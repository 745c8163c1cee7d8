// Parallel coordinates from line traces: Plotly's `parcoords` needs WebGL and has no click events.

import {
  completeTrials,
  data,
  distilledModels,
  downsample,
  ensembles,
  getValues,
  onSelection,
  range,
  selected,
  singleModels,
} from "#report/data.js";
import { getElement } from "#report/dom.js";
import { describeValue, formatScore, getEntryTitle, truncate } from "#report/format.js";
import { drawPlot, escapeMarkup, getBounds, getColor, makeAxis } from "#report/plots.js";

const MAX_BACKGROUND_TRIALS = 100;

function makeScales(backgroundTrials) {
  return range(data.objectiveCount).map((index) => {
    const [low, high] = getBounds(getValues(data.models, index), getValues(backgroundTrials, index));
    const { maximize } = data.metrics[index];
    const [worst, best] = maximize ? [low, high] : [high, low];
    const transform = !maximize && low > 0 ? Math.log : (value) => value;
    const getFraction = (value) =>
      (transform(value) - transform(worst)) / (transform(best) - transform(worst));
    return {
      worst,
      best,
      getHeight: (value) => (value === null ? null : Math.min(Math.max(getFraction(value), 0), 1)),
    };
  });
}

function makeLines(name, entries, scales, color, width) {
  // A null after each entry breaks the line.
  const mapPoints = (getValue) =>
    entries.flatMap((entry) => [...scales.map((_, index) => getValue(entry, index)), null]);
  return {
    name,
    mode: width > 1 ? "lines+markers" : "lines",
    x: mapPoints((_, index) => index),
    y: mapPoints((entry, index) => scales[index].getHeight(entry.values[index])),
    customdata: mapPoints((entry) => entry.name),
    hovertext: mapPoints(
      (entry, index) => `${getEntryTitle(entry)}<br>${escapeMarkup(describeValue(entry, index))}`,
    ),
    hoverinfo: width > 1 ? "text" : "skip",
    line: { color, width },
    marker: { size: 5 },
  };
}

function makeLayout(scales) {
  const makeAnnotation = (x, y, value, yshift) => ({
    x,
    y,
    yshift,
    text: formatScore(value),
    showarrow: false,
    font: { size: 11 },
    bgcolor: "#fff",
  });
  const wrapName = (name) =>
    scales.length > 8 ? (name.match(/\S.{0,9}(?=\s|$)|\S.{0,9}/gsu) ?? []) : [name];
  const ticktext = scales.map((_, index) => {
    const { head, metric, unit } = data.metrics[index];
    return (head === null ? [metric, unit] : [...wrapName(truncate(head, 24)), metric])
      .map(escapeMarkup)
      .join("<br>");
  });
  return {
    xaxis: {
      ...makeAxis(""),
      range: [-0.4, scales.length - 0.6],
      tickvals: range(scales.length),
      ticktext,
      tickangle: 0,
      gridcolor: "#c3cad4",
      fixedrange: true,
    },
    yaxis: { visible: false, range: [-0.1, 1.1], fixedrange: true },
    annotations: scales.flatMap(({ worst, best }, index) => [
      makeAnnotation(index, 1, best, 12),
      makeAnnotation(index, 0, worst, -12),
    ]),
  };
}

export function initParallel() {
  const node = getElement("parallel");
  if (!node) return;
  node.style.minWidth = `${76 * data.objectiveCount}px`;
  const backgroundTrials = downsample(completeTrials, MAX_BACKGROUND_TRIALS);
  const scales = makeScales(backgroundTrials);
  const traces = [
    makeLines("Trials (a sample)", backgroundTrials, scales, "#dfe3e9", 1),
    makeLines("Front", singleModels, scales, `${getColor("blue")}99`, 1.5),
    makeLines("Distilled", distilledModels, scales, `${getColor("green")}99`, 1.5),
    makeLines("Ensemble", ensembles, scales, getColor("orange"), 2.5),
  ];
  onSelection(() => {
    const selection = makeLines(
      `Selected: ${getEntryTitle(selected)}`,
      [selected],
      scales,
      getColor("text"),
      3,
    );
    drawPlot(node, [...traces, selection], makeLayout(scales));
  });
}
