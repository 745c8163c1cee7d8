// Hyperparameter importances, the score against each hyperparameter, and the search's progress.

import { completeTrials, data, downsample, range } from "#report/data.js";
import { getElement, makeElement } from "#report/dom.js";
import {
  describeValue,
  formatCount,
  formatInteger,
  formatParam,
  formatPercent,
  truncate,
} from "#report/format.js";
import { initHeadCards } from "#report/panels.js";
import {
  drawPlot,
  escapeMarkup,
  getBounds,
  getColor,
  getQuantile,
  makeAxis,
  makeEntryTrace,
  makeMetricAxis,
  sortFinite,
} from "#report/plots.js";

const MAX_PLOT_COUNT = 4;
const MAX_POINTS = 1000;
const MIN_GROUP_SIZE = 3; // for a median
const MIN_BIN_SIZE = 6;
const MAX_BIN_COUNT = 6;
const MAX_NUMERIC_LEVELS = 8;
const sampledTrials = completeTrials.filter((trial) => !trial.isBaseline);
const collator = new Intl.Collator("en", { numeric: true });

// A head's hyperparameters, the most important first. `getValue` returns null where one is inactive.
function rankHyperparameters(headIndex) {
  const lossWeightName = `loss_weights/${data.heads[headIndex].name}`;
  const importances = data.importances[headIndex] ?? [];
  const hyperparameters = data.hyperparameters.map(({ name, isLog }, index) => {
    const common = { name, importance: importances[index] ?? 0 };
    if (name !== lossWeightName)
      return { ...common, label: truncate(name, 30), isLog, getValue: (trial) => trial.params[index] };
    // Loss weights count only relative to each other.
    const getValue = (trial) => (trial.lossWeights ? 100 * trial.lossWeights[headIndex] : null);
    return { ...common, label: "Share of the loss weight (%)", isLog: false, getValue };
  });
  return hyperparameters.sort((a, b) => b.importance - a.importance);
}

// The most important one, the three that shape a multi-output network, then the next most important.
function selectHyperparameters(headIndex) {
  const head = data.heads[headIndex].name;
  const isVarying = ({ getValue }) =>
    new Set(
      sampledTrials
        .map(getValue)
        .filter((value) => value !== null)
        .map(String),
    ).size > 1;
  const ranked = rankHyperparameters(headIndex)
    .filter(({ name }) => !name.startsWith("loss_weights/") || name === `loss_weights/${head}`)
    .filter(isVarying);
  const structural = ranked.filter(({ name }) =>
    [`loss_weights/${head}`, "trunk_width", `branch_depth/${head}`].includes(name),
  );
  return [...new Set([...ranked.slice(0, 1), ...structural, ...ranked])].slice(0, MAX_PLOT_COUNT);
}

// The x axis for `values`. `levels` are its tick positions if it is discrete, else null.
function makeScale(values, { label, isLog }) {
  const isNumeric = values.every(Number.isFinite);
  const names = isNumeric ? [] : [...new Set(values.map(formatParam))].sort(collator.compare);
  const getPosition = isNumeric ? (value) => value : (value) => names.indexOf(formatParam(value));
  const positions = sortFinite([...new Set(values.map(getPosition))]);
  const isDiscrete = !isNumeric || positions.length <= Math.min(values.length / 2, MAX_NUMERIC_LEVELS);
  const axis = makeAxis(label, getBounds(isNumeric ? positions : [-0.3, names.length - 0.7]), isLog);
  if (isDiscrete) {
    const ticktext = (isNumeric ? positions.map(formatParam) : names).map((name) =>
      escapeMarkup(truncate(name, 14)),
    );
    Object.assign(axis, { tickvals: positions, ticktext });
  }
  return { axis, getPosition, isNumeric, levels: isDiscrete ? positions : null };
}

// Medians by level, or by bins of equal trial counts. A line joins only those of a numeric hyperparameter.
function makeMedianTrace(trials, getX, getY, { levels, isNumeric }) {
  const sorted = trials.toSorted((a, b) => getX(a) - getX(b));
  const binCount =
    sorted.length < 2 * MIN_BIN_SIZE ? 0 : Math.min(Math.floor(sorted.length / MIN_BIN_SIZE), MAX_BIN_COUNT);
  const groups = levels
    ? levels.map((level) => sorted.filter((trial) => getX(trial) === level))
    : range(binCount).map((index) =>
        sorted.slice((index * sorted.length) / binCount, ((index + 1) * sorted.length) / binCount),
      );
  const getMedians = (getValue) =>
    groups
      .filter((group) => group.length >= MIN_GROUP_SIZE)
      .map((group) => getQuantile(sortFinite(group.map(getValue)), 0.5));
  const line = { color: getColor("text"), width: 1.5 };
  const marker = isNumeric
    ? { color: line.color }
    : { symbol: "line-ew", size: 18, line: { ...line, width: 2.5 } };
  return {
    name: "Medians",
    x: getMedians(getX),
    y: getMedians(getY),
    mode: isNumeric ? "lines+markers" : "markers",
    line,
    marker,
    hoverinfo: "skip",
  };
}

function makeEffectPanel(headIndex, hyperparameter) {
  const { label, getValue } = hyperparameter;
  const getScore = (trial) => trial.values[headIndex];
  const active = sampledTrials.filter((trial) => getValue(trial) !== null && getScore(trial) !== null);
  const scale = makeScale(active.map(getValue), hyperparameter);
  const getX = (trial) => scale.getPosition(getValue(trial));
  const medians = makeMedianTrace(active, getX, getScore, scale);
  const scores = sortFinite(active.map(getScore));
  const [low, high] = getBounds(
    [data.metrics[headIndex].maximize ? scores.at(-1) : scores[0], ...medians.y],
    scores,
  );
  // An outlier is drawn as a triangle at the edge, so that it neither disappears nor flattens the rest.
  const getSymbol = (score) => (score > high ? "triangle-up" : score < low ? "triangle-down" : "circle");
  const shown = downsample(active, MAX_POINTS);
  const symbol = shown.map((trial) => getSymbol(getScore(trial)));
  const points = makeEntryTrace("Trials", shown, {
    getX,
    getY: (trial) => Math.min(Math.max(getScore(trial), low), high),
    describeEntry: (trial) => [`${label}: ${formatParam(getValue(trial))}`, describeValue(trial, headIndex)],
    marker: {
      symbol,
      size: symbol.map((name) => (name === "circle" ? 6 : 9)),
      color: getColor("blue"),
      opacity: 0.45,
      line: { width: 0 },
    },
  });
  const layout = { xaxis: scale.axis, yaxis: makeMetricAxis(headIndex, [low, high]), showlegend: false };
  const note = [
    active.length < sampledTrials.length &&
      `Set in ${formatInteger(active.length)} of ${formatCount(sampledTrials.length, "trial")}.`,
    shown.length < active.length &&
      `The dots are a sample of ${formatInteger(shown.length)}; the medians use all.`,
  ]
    .filter(Boolean)
    .join(" ");
  return { caption: label, note, draw: (node) => drawPlot(node, [points, medians], layout) };
}

function makeImportancePanel(headIndex) {
  const ranked = rankHyperparameters(headIndex).filter(
    ({ importance }, rank) => rank < 8 && importance >= 0.005,
  );
  const makeBar = ({ name, importance }) => {
    const bar = makeElement("i");
    bar.style.width = formatPercent(importance / ranked[0].importance);
    return [
      makeElement("span", { title: name }, name),
      bar,
      makeElement("span", { className: "number" }, formatPercent(importance)),
    ];
  };
  return { caption: "Importance", node: makeElement("div", { className: "bars" }, ranked.flatMap(makeBar)) };
}

export function makePanels(headIndex) {
  return [
    ...(data.importances[headIndex]?.length ? [makeImportancePanel(headIndex)] : []),
    ...selectHyperparameters(headIndex).map((hyperparameter) => makeEffectPanel(headIndex, hyperparameter)),
  ];
}

function drawProgress() {
  const { seconds, volumes } = data.progress;
  const total = seconds.at(-1);
  const [unit, unitSeconds] = total > 7200 ? ["hours", 3600] : total > 300 ? ["minutes", 60] : ["seconds", 1];
  const trace = {
    x: seconds.map((value) => value / unitSeconds),
    y: volumes,
    mode: "lines+markers",
    marker: { size: 4 },
    line: { shape: "hv", color: getColor("blue") },
    hovertemplate: `%{x:.3~g} ${unit}: %{y:.4~g}<extra></extra>`,
  };
  drawPlot(getElement("progress"), [trace], {
    xaxis: { ...makeAxis(`Search time (${unit})`), rangemode: "tozero" },
    yaxis: { ...makeAxis("Hypervolume (0 to 1)"), tickformat: ".4~g", rangemode: "nonnegative" },
  });
}

export function initHyperparameters() {
  initHeadCards(getElement("effects"), getElement("hyperparameter-head"), makePanels)();
  drawProgress();
}
