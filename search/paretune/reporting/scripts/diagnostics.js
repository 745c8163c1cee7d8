// The selected model's learning curves, predictions and confusion matrices.

import { data, getTrial, isEnsemble, onSelection, selected } from "#report/data.js";
import {
  getElement,
  makeElement,
  makeHint,
  makeNameCell,
  makeNumberCell,
  makeNumberHeader,
  makeScrollable,
  makeSmall,
  makeTable,
} from "#report/dom.js";
import {
  appendUnit,
  formatCount,
  formatInteger,
  formatPercent,
  formatScore,
  truncate,
} from "#report/format.js";
import { initHeadCards } from "#report/panels.js";
import { drawPlot, getBounds, getColor, makeAxis } from "#report/plots.js";

function makeCurvePanel(caption, epochs, [training, validation], { title, maximize }) {
  const makeLine = (name, y, color, dash) => ({
    name,
    x: epochs.slice(0, y.length),
    y,
    mode: y.length > 1 ? "lines" : "markers",
    line: { color, dash, width: 2 },
    text: y.map((value) => formatScore(value, 4)),
    hovertemplate: "epoch %{x}: %{text}",
  });
  const traces = [
    makeLine("Training", training, getColor("blue"), "dot"),
    makeLine("Validation", validation, getColor("orange")),
  ];
  // The first epochs can be far off, and would flatten the rest of the curve.
  const laterValues = [training, validation].flatMap((values) =>
    values.slice(Math.floor(values.length / 20)),
  );
  const yaxis = makeAxis(title, getBounds(laterValues), maximize ? false : undefined);
  const note =
    isEnsemble(selected) && `Of its first network alone (trial ${selected.trials[0]}), not of the ensemble.`;
  return { caption, note, draw: (node) => drawPlot(node, traces, { xaxis: makeAxis("Epoch"), yaxis }) };
}

function makeCurvePanels(headIndex, epochs, curves) {
  const head = data.heads[headIndex];
  if (data.isScript) {
    const options = { title: truncate(head.name, 24), maximize: data.metrics[headIndex].maximize };
    return [
      makeCurvePanel(
        `As trial ${selected.name} reported it`,
        epochs,
        [[], curves.validation_metric],
        options,
      ),
    ];
  }
  const { metric, unit, maximize } =
    data.metrics.find(({ key }) => key === `${head.name}/${curves.metric}`) ?? data.metrics[headIndex];
  const lossTitle = head.standardizesTargets ? "Loss (standardized target)" : "Loss";
  const suffix = `of trial ${getTrial(selected).name} in the search`;
  return [
    makeCurvePanel(`Loss ${suffix}`, epochs, [curves.training_loss, curves.validation_loss], {
      title: lossTitle,
    }),
    makeCurvePanel(
      `${metric[0].toUpperCase()}${metric.slice(1)} ${suffix}`,
      epochs,
      [curves.training_metric, curves.validation_metric],
      { title: appendUnit(metric, unit), maximize },
    ),
  ];
}

const makeDiagonal = (low, high) => ({
  type: "line",
  x0: low,
  y0: low,
  x1: high,
  y1: high,
  layer: "below",
  line: { color: getColor("grey"), width: 1 },
});

function makeCalibrationPanel(headIndex, { predicted, observed, counts }, splitName) {
  const { isExclusive, isMultilabel } = data.heads[headIndex];
  const largestCount = Math.max(...counts);
  const trace = {
    mode: "markers",
    x: predicted,
    y: observed,
    text: counts.map((count) => formatCount(count, isMultilabel ? "case" : "row")),
    marker: {
      color: getColor("blue"),
      size: counts.map((count) => 4 + 12 * Math.sqrt(count / largestCount)),
    },
    hovertemplate: "predicted %{x}<br>observed %{y}<br>%{text}<extra></extra>",
  };
  const titles = isExclusive
    ? ["Highest probability", "Accuracy"]
    : ["Predicted probability", "Observed frequency"];
  const [xaxis, yaxis] = titles.map((title) => makeAxis(title, [0, 1], false));
  return {
    caption: `Calibration on ${splitName} rows${isMultilabel ? ", over all labels" : ""}`,
    draw: (node) => drawPlot(node, [trace], { xaxis, yaxis, shapes: [makeDiagonal(0, 1)] }),
  };
}

function makePredictionPanel(headIndex, { training, heldOut }, splitName) {
  const makePoints = (name, { y_true = [], y_pred = [] } = {}, marker) => ({
    name,
    mode: "markers",
    x: y_true,
    y: y_pred,
    marker,
    hovertemplate: "actual %{x}<br>predicted %{y}",
  });
  const traces = [
    makePoints("Training rows", training, {
      symbol: "circle-open",
      size: 5,
      color: getColor("blue"),
      opacity: 0.5,
    }),
    makePoints(splitName === "test" ? "Test rows" : "Validation rows", heldOut, {
      size: 5,
      color: getColor("orange"),
      opacity: 0.85,
    }),
  ];
  const [low, high] = getBounds(traces.flatMap(({ x, y }) => [...x, ...y]));
  const name = truncate(data.heads[headIndex].name, 24);
  const [xaxis, yaxis] = ["Actual", "Predicted"].map((prefix) =>
    makeAxis(`${prefix} ${name}`, [low, high], false),
  );
  const layout = { xaxis, yaxis, shapes: [makeDiagonal(low, high)], showlegend: true };
  return { caption: "Predicted against actual", draw: (node) => drawPlot(node, traces, layout) };
}

function makeConfusionMatrix({ labels, counts, rowCounts }) {
  const makeCell = (count, rowCount) => {
    const fraction = count / (rowCount || 1);
    const cell = makeElement("td", {}, formatInteger(count));
    cell.style.background = `rgb(0 114 178 / ${0.04 + 0.96 * fraction})`;
    cell.style.color = fraction > 0.7 ? "#fff" : "";
    return cell;
  };
  const rows = labels.map((label, index) =>
    makeElement(
      "tr",
      {},
      makeNameCell(label),
      counts[index].map((count) => makeCell(count, rowCounts[index])),
    ),
  );
  const corner = makeElement("th", {}, makeSmall("predicted →"), makeSmall("actual ↓"));
  return makeTable([corner, ...labels.map(makeNameCell)], rows, "confusion");
}

function makeLabelTable(labels, columnNames, getCellTexts) {
  const rows = labels.map((label, index) =>
    makeElement(
      "tr",
      {},
      makeNameCell(label),
      getCellTexts(index).map((text) => makeNumberCell(text)),
    ),
  );
  return makeTable(
    [makeElement("th", {}, "Label"), ...columnNames.map((name) => makeNumberHeader(name))],
    rows,
  );
}

function makeClassPanels(headIndex, classes, splitName) {
  const { labels, counts, precision, recall, rowCounts, omittedCount } = classes;
  const getBinaryCounts = (index) => {
    const [, falsePositives, falseNegatives, truePositives] = counts[index];
    return [truePositives, falseNegatives, falsePositives].map(formatInteger);
  };
  const getRates = (index) => [
    formatPercent(precision[index]),
    formatPercent(recall[index]),
    formatInteger(rowCounts[index]),
  ];
  const confusion = data.heads[headIndex].isMultilabel
    ? makeLabelTable(labels, ["True positives", "False negatives", "False positives"], getBinaryCounts)
    : makeConfusionMatrix(classes);
  const suffix = omittedCount ? `, without the ${formatCount(omittedCount, "rarest label")}` : "";
  return [
    { caption: `Confusion on ${splitName} rows${suffix}`, node: makeScrollable(confusion) },
    {
      caption: `Precision and recall on ${splitName} rows`,
      node: makeScrollable(makeLabelTable(labels, ["Precision", "Recall", "Rows"], getRates)),
    },
  ];
}

export function makePanels(headIndex) {
  const diagnostics = data.diagnostics[selected.name];
  if (!diagnostics) return [];
  const head = diagnostics.heads[headIndex];
  return [
    ...(head.curves ? makeCurvePanels(headIndex, diagnostics.epochs, head.curves) : []),
    ...(head.heldOut || head.training ? [makePredictionPanel(headIndex, head, diagnostics.heldOut)] : []),
    ...(head.calibration ? [makeCalibrationPanel(headIndex, head.calibration, diagnostics.heldOut)] : []),
    ...(head.classes ? makeClassPanels(headIndex, head.classes, diagnostics.heldOut) : []),
  ];
}

export function initDiagnostics() {
  const redraw = initHeadCards(getElement("diagnostics"), getElement("diagnostics-head"), makePanels);
  onSelection(() => {
    const isAvailable = selected.name in data.diagnostics;
    getElement("diagnostics-head").hidden = !isAvailable;
    redraw();
    if (!isAvailable)
      getElement("diagnostics").append(
        makeHint("The report holds diagnostics only for the top exported models."),
      );
  });
}
