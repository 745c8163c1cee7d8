// The scatter plot of the front among all trials.

import {
  completeTrials,
  data,
  distilledModels,
  downsample,
  ERROR_INDEX,
  ensembles,
  getLatency,
  getTrial,
  getValues,
  LATENCY_INDEX,
  onSelection,
  range,
  SIZE_INDEX,
  selected,
  singleModels,
} from "#report/data.js";
import { getElement, makeMetricOptions } from "#report/dom.js";
import { describeValue, formatInteger, formatScore } from "#report/format.js";
import { drawPlot, getBounds, getColor, makeEntryTrace, makeMetricAxis } from "#report/plots.js";

const MAX_PRUNED_POINTS = 2000;
const baselines = data.trials.filter((trial) => trial.isBaseline);
const prunedTrials = data.trials.filter((trial) => trial.state === "stopped");
export let view; // What does not depend on the selection, so that a zoom survives a change of selection.

function makeTraces(xIndex, yIndex, makeTrace) {
  const [searchSuffix, modelSuffix] = data.isReevaluated ? [" (search)", " (re-evaluated)"] : ["", ""];
  const line = { color: "#fff", width: 1 };
  const getSegments = (index) =>
    singleModels.flatMap((model) => [model.values[index], getTrial(model).values[index], null]);
  const segments = {
    name: "Search to re-evaluation",
    mode: "lines",
    x: getSegments(xIndex),
    y: getSegments(yIndex),
    hoverinfo: "skip",
    line: { color: getColor("blue"), width: 1, dash: "dot" },
  };
  return [
    makeTrace("Pruned", downsample(prunedTrials, MAX_PRUNED_POINTS), {
      symbol: "x-thin",
      size: 5,
      line: { color: "#c3cad4", width: 1 },
    }),
    makeTrace(`Trials${searchSuffix}`, completeTrials, { size: 6, color: getColor("grey"), opacity: 0.6 }),
    ...(data.isReevaluated ? [segments] : []),
    makeTrace("Baseline", baselines, { symbol: "square", size: 10, color: getColor("text"), line }),
    makeTrace(`Front${modelSuffix}`, singleModels, { size: 11, color: getColor("blue"), line }),
    makeTrace("Distilled", distilledModels, {
      symbol: "triangle-up",
      size: 13,
      color: getColor("green"),
      line,
    }),
    makeTrace("Ensemble", ensembles, { symbol: "diamond", size: 13, color: getColor("orange"), line }),
  ];
}

function getAxisBounds(metricIndex, isZoomed) {
  const frontValues = getValues([...data.models, ...singleModels.map(getTrial)], metricIndex);
  if (isZoomed) return getBounds(frontValues);
  const trialValues = getValues(completeTrials, metricIndex);
  if (metricIndex === SIZE_INDEX) return getBounds([...frontValues, ...trialValues]); // A log axis holds any size.
  const [low, high] = getBounds(frontValues, trialValues);
  // The baseline shows what the search gained, unless it is so far away that it would flatten the rest.
  const isNear = (value) => value >= low - 4 * (high - low) && value <= high + 10 * (high - low);
  return getBounds([low, high, ...getValues(baselines, metricIndex).filter(isNear)]);
}

function isOutside(value, axis) {
  const position = axis.type === "log" ? Math.log10(value) : value;
  return value !== null && (position < axis.range[0] || position > axis.range[1]);
}

// Each model's measured latency above its point, as far as the labels do not overlap.
function makeLatencyLabels(xIndex, yIndex, { xaxis, yaxis }) {
  if (xIndex !== SIZE_INDEX) return [];
  const getPosition = (value, axis) => (axis.type === "log" ? Math.log10(value) : value);
  const isNear = (a, b, axis, fraction) => Math.abs(a - b) < fraction * (axis.range[1] - axis.range[0]);
  const labelWidth = 55 / (getElement("front-plot").clientWidth - 80); // as a fraction of the axis
  const labels = [];
  for (const model of data.models.filter(getLatency).toSorted((a, b) => b.recommended - a.recommended)) {
    const [x, y] = [getPosition(model.values[xIndex], xaxis), getPosition(model.values[yIndex], yaxis)];
    if (labels.some((label) => isNear(label.x, x, xaxis, labelWidth) && isNear(label.y, y, yaxis, 0.06)))
      continue;
    const text = `${formatScore(getLatency(model), 2)} ms`;
    labels.push({ x, y, text, yshift: 17, showarrow: false, font: { size: 11 } });
  }
  return labels;
}

function describeView(xIndex, yIndex, { xaxis, yaxis, annotations }) {
  const [x, y] = [data.metrics[xIndex], data.metrics[yIndex]];
  const outsideCount = [...completeTrials, ...prunedTrials].filter(
    ({ values }) => isOutside(values[xIndex], xaxis) || isOutside(values[yIndex], yaxis),
  ).length;
  return [
    x.maximize !== null &&
      y.maximize !== null &&
      `Best is ${y.maximize ? "top" : "bottom"} ${x.maximize ? "right" : "left"}.`,
    annotations.length && "A label is the measured latency of one row.",
    matchMedia("(hover: hover)").matches && "Drag to zoom, and double-click to reset.",
    outsideCount && `Trials beyond the axes: ${formatInteger(outsideCount)}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function updateView() {
  const [xIndex, yIndex] = ["x-axis", "y-axis"].map((id) => Number(getElement(id).value));
  const isZoomed = getElement("zoom").checked;
  const [xaxis, yaxis] = [xIndex, yIndex].map((index) =>
    makeMetricAxis(index, getAxisBounds(index, isZoomed)),
  );
  const hoverIndexes = [...new Set([xIndex, yIndex, LATENCY_INDEX])];
  const accessors = {
    getX: (entry) => entry.values[xIndex],
    getY: (entry) => entry.values[yIndex],
    describeEntry: (entry) =>
      hoverIndexes
        .filter((index) => Number.isFinite(entry.values[index]))
        .map((index) => describeValue(entry, index)),
  };
  const makeTrace = (name, entries, marker) => makeEntryTrace(name, entries, { ...accessors, marker });
  const annotations = makeLatencyLabels(xIndex, yIndex, { xaxis, yaxis });
  const layout = { xaxis, yaxis, annotations, uirevision: `${xIndex} ${yIndex} ${isZoomed}` };
  view = { makeTrace, traces: makeTraces(xIndex, yIndex, makeTrace), layout };
  getElement("front-hint").textContent = describeView(xIndex, yIndex, layout);
}

function drawFront() {
  const marker = { symbol: "circle-open", size: 20, color: getColor("red"), line: { width: 2.5 } };
  const selection = {
    ...view.makeTrace("Selected", [selected], marker),
    hoverinfo: "skip",
    showlegend: false,
  };
  drawPlot(getElement("front-plot"), [...view.traces, selection], view.layout);
}

export function initFront() {
  const hasOneSize = new Set(getValues([...data.models, ...completeTrials], SIZE_INDEX)).size === 1;
  const [xIndex, yIndex] = hasOneSize && data.heads.length > 1 ? [0, 1] : [SIZE_INDEX, ERROR_INDEX];
  for (const [id, metricIndex] of Object.entries({ "x-axis": xIndex, "y-axis": yIndex })) {
    getElement(id).append(...makeMetricOptions(range(data.trialMetricCount)));
    getElement(id).value = metricIndex;
  }
  for (const id of ["x-axis", "y-axis", "zoom"]) {
    getElement(id).addEventListener("change", () => {
      updateView();
      drawFront();
    });
  }
  updateView();
  onSelection(drawFront);
}
