// The payload (see payload.py) and the current selection. An entry is a model or a trial.

export const data = JSON.parse(document.getElementById("payload").textContent);
export const trials = new Map(data.trials.map((trial) => [trial.name, trial]));
export const models = new Map(data.models.map((model) => [model.name, model]));
export const completeTrials = data.trials.filter((trial) => trial.state === "complete");

const findMetric = (key) => data.metrics.findIndex((metric) => metric.key === key);
export const SIZE_INDEX = findMetric("parameters");
export const LATENCY_INDEX = findMetric("latency_ms"); // -1 if it was not measured
// The metric that ranks models by default: the mean error, or the only head's objective.
export const ERROR_INDEX = Math.max(findMetric("/mean_error"), 0);

export const isEnsemble = (entry) => entry.name === "ensemble";
export const isDistilled = (entry) => Boolean(entry.studentParams);
// An ensemble or a distilled model is not one trial's network.
export const isDerived = (entry) => isEnsemble(entry) || isDistilled(entry);
export const isModel = (entry) => models.get(entry.name) === entry;
export const getTrial = (entry) => trials.get(entry.trials?.[0] ?? entry.name);
export const getLatency = (entry) =>
  entry.values[LATENCY_INDEX] ?? (isModel(entry) ? data.diagnostics[entry.name]?.latency : null);
export const getValues = (entries, metricIndex) => entries.map((entry) => entry.values[metricIndex]);
export const ensembles = data.models.filter(isEnsemble);
export const distilledModels = data.models.filter(isDistilled);
export const singleModels = data.models.filter((model) => !isDerived(model));

export let selected = null;
const selectionListeners = [];

export function onSelection(listener) {
  selectionListeners.push(listener);
}

export function selectEntry(name) {
  const entry = models.get(name) ?? trials.get(name);
  if (!entry || entry === selected) return;
  selected = entry;
  for (const listener of selectionListeners) listener();
}

export const range = (count) => Array.from({ length: count }, (_, index) => index);

// At most `maxCount` items, evenly spaced.
export function downsample(items, maxCount) {
  if (items.length <= maxCount) return items;
  return range(maxCount).map((index) => items[Math.floor((index * items.length) / maxCount)]);
}
