// The selected model or trial: its description, scores and hyperparameters.

import {
  data,
  getLatency,
  getTrial,
  isDerived,
  isDistilled,
  isEnsemble,
  isModel,
  onSelection,
  range,
  SIZE_INDEX,
  selectEntry,
  selected,
} from "#report/data.js";
import { initDiagnostics } from "#report/diagnostics.js";
import { drawDiagram } from "#report/diagram.js";
import {
  getElement,
  makeElement,
  makeExportCommand,
  makeNumberCell,
  makeNumberHeader,
  makeScrollable,
  makeSmall,
  makeTable,
  makeTag,
} from "#report/dom.js";
import { formatCount, formatParam, formatScore, getEntryTitle, getMetricName } from "#report/format.js";

const STATE_DESCRIPTIONS = {
  complete: "A complete trial that is not on the front.",
  stopped: "It was pruned, so its scores are those of an unfinished schedule.",
  diverged: "Its loss diverged.",
  failed: "It failed. The last section lists the causes.",
};

function describeTrials(model) {
  const names = [...new Set(model.trials)];
  const links = names.flatMap((name, index) => [
    index ? ", " : "",
    makeElement("a", { href: "#model", onclick: () => selectEntry(name) }, name),
  ]);
  return [
    `Its ${isDistilled(model) ? "teachers" : "networks"} come from trial${names.length > 1 ? "s" : ""} `,
    ...links,
    ".",
  ];
}

export function describeEntry(entry) {
  const [size, latency] = [entry.values[SIZE_INDEX], getLatency(entry)];
  return [
    entry.recommended ? "The recommended model. " : "",
    !isDerived(entry) && getTrial(entry).isBaseline ? "The baseline network. " : "",
    isModel(entry) ? "" : `${STATE_DESCRIPTIONS[entry.state]} `,
    size ? `${formatCount(size, "parameter")}. ` : "",
    latency ? `Latency ${formatScore(latency)} ms. ` : "",
    entry.trainedOn ? `Trained on ${entry.trainedOn.replace(/\.$/, "")}. ` : "",
    ...(isDerived(entry) ? describeTrials(entry) : []),
  ];
}

function makeScoreTable(entry) {
  const makeScore = (value, error) => [
    formatScore(value, 4),
    error ? makeSmall(` ± ${formatScore(error, 2)}`) : null,
  ];
  const makeOutcome = (outcome) =>
    outcome ? makeTag(outcome === "noise" ? "within noise" : outcome, outcome) : "";
  const hasCard = isModel(entry);
  const columns = [
    [
      (!hasCard || data.isReevaluated) && !isDerived(entry),
      "Search",
      (index) => makeScore(getTrial(entry).values[index]),
    ],
    [
      hasCard,
      data.isReevaluated ? "Re-evaluation" : "Validation",
      (index) => makeScore(entry.values[index], entry.validationErrors[index]),
    ],
    [hasCard && data.hasTest, "Test", (index) => makeScore(entry.test[index], entry.testErrors[index])],
    [
      hasCard && entry.testWithoutOutliers.some(Number.isFinite),
      "Without outliers",
      (index) => makeScore(entry.testWithoutOutliers[index]),
    ],
    [
      hasCard && !entry.recommended && entry.outcomes.some(Boolean),
      "Against recommended",
      (index) => makeOutcome(entry.outcomes[index]),
    ],
  ].filter(([isShown]) => isShown);
  const makeRow = (index) => {
    const name = makeElement(index < data.heads.length ? "th" : "td", {}, getMetricName(index));
    return makeElement(
      "tr",
      {},
      name,
      columns.map(([, , makeContent]) => makeNumberCell(makeContent(index))),
    );
  };
  const scoreIndexes = range(entry.values.length).filter((index) => data.metrics[index].head !== null);
  return makeTable(
    [makeElement("th", {}, "Metric"), ...columns.map(([, name]) => makeNumberHeader(name))],
    scoreIndexes.map(makeRow),
  );
}

function makeParamList(params) {
  const makeItem = ([name, value]) => [
    makeElement("dt", {}, name),
    makeElement("dd", {}, formatParam(value)),
  ];
  return makeElement("dl", {}, params.filter(([, value]) => value !== null).flatMap(makeItem));
}

function drawParams(entry) {
  if (isDistilled(entry)) {
    const heading = makeElement("h3", {}, "Hyperparameters of the distilled network");
    getElement("params").replaceChildren(heading, makeParamList(Object.entries(entry.studentParams)));
    return;
  }
  const trial = getTrial(entry);
  const params = [
    ...data.hyperparameters.map(({ name }, index) => [name, trial.params[index]]),
    ["loss_weights", trial.lossWeights === null ? "learned" : null],
    ["epochs run", trial.epochs],
  ];
  const fixed = makeElement(
    "details",
    {},
    makeElement("summary", {}, "Fixed for the whole search"),
    makeParamList(data.fixedParams),
  );
  getElement("params").replaceChildren(
    makeElement(
      "h3",
      {},
      isEnsemble(entry)
        ? `Hyperparameters of its first network, from trial ${trial.name}`
        : "Hyperparameters",
    ),
    makeScrollable(
      makeElement(
        "div",
        {},
        makeParamList(params),
        data.fixedParams.length > 0 && !trial.isBaseline && fixed,
      ),
    ),
  );
}

function drawModel() {
  const canExport = isModel(selected) || ["complete", "stopped"].includes(selected.state);
  getElement("model-title").textContent = `Selected: ${getEntryTitle(selected)}`;
  getElement("model-summary").replaceChildren(...describeEntry(selected));
  getElement("scores").replaceChildren(
    makeElement("h3", {}, "Scores"),
    makeScrollable(makeScoreTable(selected)),
    canExport ? makeExportCommand(["--trial", selected.name]) : "",
  );
  drawParams(selected);
  if (!data.isScript) drawDiagram(selected);
}

export function initModel() {
  onSelection(drawModel);
  initDiagnostics();
}
