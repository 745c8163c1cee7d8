// The chooser's controls, its result and the equivalent `paretune export` command.

import {
  chooseModel,
  findMinimum,
  getTotalViolation,
  getViolation,
  isDefaultPriorities,
  suggestBound,
} from "#report/choice.js";
import {
  completeTrials,
  data,
  ERROR_INDEX,
  getValues,
  LATENCY_INDEX,
  models,
  range,
  SIZE_INDEX,
  selectEntry,
} from "#report/data.js";
import {
  getElement,
  makeElement,
  makeExportCommand,
  makeHint,
  makeMetricOptions,
  makeSmall,
} from "#report/dom.js";
import { describeValue, formatCount, getEntryTitle, getMetricName } from "#report/format.js";
import { sortFinite } from "#report/plots.js";

const COST_LABELS = { parameters: "Small size", latency_ms: "Low latency" };
const MAX_DESCRIBED_HEADS = 4; // at equal priorities
let selectionTimeout;

function readControls() {
  const constraints = [...getElement("constraints").children].map(
    ({ children: [metric, operator, bound] }) => ({
      metricIndex: Number(metric.value),
      operator: operator.value,
      bound: bound.valueAsNumber,
    }),
  );
  const percent = getElement("smallest-within").valueAsNumber;
  return {
    priorities: [...getElement("priorities").querySelectorAll("input")].map((input) => input.valueAsNumber),
    constraints: constraints.filter(({ bound }) => Number.isFinite(bound)),
    smallestWithinPercent: Number.isFinite(percent) ? percent : null,
  };
}

function makeExportOptions({ priorities, constraints, smallestWithinPercent }) {
  const preferences = isDefaultPriorities(priorities) ? [] : priorities;
  return [
    ...preferences.flatMap((priority, index) =>
      priority ? ["--prefer", `${data.criteria[index].name}=${priority}`] : [],
    ),
    ...constraints.flatMap(({ metricIndex, operator, bound }) => [
      "--require",
      `${data.metrics[metricIndex].constraint_name}${operator}${bound}`,
    ]),
    ...(smallestWithinPercent === null ? [] : ["--smallest-within", `${smallestWithinPercent}%`]),
  ];
}

// Rounding never moves the value to the other side of the bound, and the text is a bound that the entry satisfies.
function describeConstrainedValue(entry, constraint) {
  const value = entry.values[constraint.metricIndex];
  if (!Number.isFinite(value)) return describeValue(entry, constraint.metricIndex);
  const suggested = suggestBound(value, constraint.operator);
  const crossesBound = !getViolation(value, constraint) && getViolation(suggested, constraint) > 0;
  return `${getMetricName(constraint.metricIndex)}: ${crossesBound ? constraint.bound : suggested}`;
}

function describeChoice(entry, { priorities, constraints }) {
  const headIndexes = range(data.heads.length).toSorted((a, b) => priorities[b] - priorities[a]);
  const lowestPriority = priorities[headIndexes.at(-1)];
  const shownHeads = headIndexes.filter(
    (index, rank) => rank < MAX_DESCRIBED_HEADS || priorities[index] > lowestPriority,
  );
  const metricIndexes = [...new Set([...shownHeads, ERROR_INDEX, SIZE_INDEX, LATENCY_INDEX])].filter(
    (index) =>
      Number.isFinite(entry.values[index]) && !constraints.some(({ metricIndex }) => metricIndex === index),
  );
  const constrained = constraints.map((constraint) => describeConstrainedValue(entry, constraint));
  return [...new Set(constrained), ...metricIndexes.map((index) => describeValue(entry, index))].join(" · ");
}

const makeNotice = (text) => makeElement("p", { className: "notice" }, text);
const makeAnswer = (entry) => makeElement("p", { className: "answer" }, getEntryTitle(entry));

function makeInfeasibleResult(controls) {
  const { constraints } = controls;
  const nearest = findMinimum(data.models, (model) => getTotalViolation(model, constraints));
  const values = constraints.map((constraint) => describeConstrainedValue(nearest, constraint)).join(", ");
  const notice = makeNotice(
    `No exported model meets these limits. Nearest: ${getEntryTitle(nearest)}, with ${values}.`,
  );
  const feasible = completeTrials.filter(
    (trial) => !models.has(trial.name) && getTotalViolation(trial, constraints) === 0,
  );
  if (!feasible.length) return { nodes: [notice] };
  const sign = data.metrics[ERROR_INDEX].maximize ? -1 : 1;
  const entry = findMinimum(feasible, (trial) => sign * (trial.values[ERROR_INDEX] ?? sign * Infinity));
  const explanation = `By their scores in the search, the limits are met by ${formatCount(feasible.length, "trial")} off the front. The one with the lowest error is:`;
  return {
    entry,
    nodes: [
      notice,
      makeElement("p", {}, explanation),
      makeAnswer(entry),
      makeHint(describeChoice(entry, controls)),
      makeExportCommand(["--trial", entry.name]),
    ],
  };
}

// Returns `{ nodes, entry }`, without `entry` if nothing qualifies.
function makeResult(controls) {
  const { priorities, constraints, smallestWithinPercent } = controls;
  const feasible = data.models.filter((model) => getTotalViolation(model, constraints) === 0);
  if (!feasible.length) return makeInfeasibleResult(controls);
  if (!priorities.some(Boolean)) return { nodes: [makeNotice("Give at least one priority above 0.")] };
  if (smallestWithinPercent < 0) return { nodes: [makeNotice("The percentage must be 0 or more.")] };
  const entry = chooseModel(
    feasible,
    priorities,
    smallestWithinPercent === null ? null : smallestWithinPercent / 100,
  );
  const count =
    constraints.length > 0 && ` · ${feasible.length} of ${data.models.length} models meet the limits`;
  return {
    entry,
    nodes: [
      makeAnswer(entry),
      makeHint(describeChoice(entry, controls), count),
      makeExportCommand(makeExportOptions(controls)),
    ],
  };
}

function drawChoice() {
  for (const slider of getElement("priorities").querySelectorAll("input"))
    slider.nextElementSibling.value = slider.value;
  const { nodes, entry } = makeResult(readControls());
  getElement("choice").replaceChildren(...nodes);
  getElement("choice").dataset.name = entry?.name ?? "";
  return entry;
}

function updateChoice() {
  const entry = drawChoice();
  // Debounced, so that dragging a slider does not redraw every plot.
  clearTimeout(selectionTimeout);
  if (entry) selectionTimeout = setTimeout(selectEntry, 150, entry.name);
}

function addConstraintRow() {
  const canConstrain = (index) =>
    data.metrics[index].constraint_name && getValues(data.models, index).some(Number.isFinite);
  const metric = makeElement(
    "select",
    { ariaLabel: "Metric" },
    makeMetricOptions(range(data.metrics.length).filter(canConstrain)),
  );
  const operator = makeElement(
    "select",
    { ariaLabel: "Operator" },
    new Option("at most", "<="),
    new Option("at least", ">="),
  );
  const bound = makeElement("input", { type: "number", step: "any", ariaLabel: "Bound" });
  const removeButton = makeElement("button", { ariaLabel: "Remove this limit" }, "×");
  const rangeHint = makeSmall("");
  const row = makeElement(
    "div",
    { className: "constraint controls" },
    metric,
    operator,
    bound,
    removeButton,
    rangeHint,
  );
  const updateHint = () => {
    const values = sortFinite(getValues(data.models, metric.value));
    rangeHint.textContent = [values[0], values.at(-1)]
      .map((value) => suggestBound(value, operator.value))
      .join(" to ");
  };
  const resetBound = () => {
    operator.value = data.metrics[metric.value].maximize ? ">=" : "<=";
    bound.value = "";
    updateHint();
  };
  metric.addEventListener("input", resetBound);
  operator.addEventListener("input", updateHint);
  removeButton.addEventListener("click", () => {
    row.remove();
    getElement("add-constraint").focus();
    updateChoice();
  });
  resetBound();
  getElement("constraints").append(row);
  return row;
}

function resetControls() {
  const makeSlider = ({ name, isCost }) => {
    const label = isCost ? COST_LABELS[name] : name;
    const input = makeElement("input", { type: "range", min: 0, max: 5, step: 0.5, value: isCost ? 0 : 1 });
    return makeElement(
      "label",
      {},
      makeElement("span", { title: label }, label),
      input,
      makeElement("output"),
    );
  };
  getElement("priorities").replaceChildren(...data.criteria.map(makeSlider));
  getElement("smallest-within").value = "";
  getElement("constraints").replaceChildren();
  addConstraintRow();
}

export function initChooser() {
  if (!data.isExported) return;
  getElement("priorities").classList.toggle("many", data.criteria.length > 6);
  getElement("chooser").addEventListener("input", updateChoice);
  getElement("add-constraint").addEventListener("click", () => addConstraintRow().firstChild.focus());
  getElement("reset").addEventListener("click", () => {
    resetControls();
    updateChoice();
  });
  resetControls();
  drawChoice();
}
