// Numbers and names as text.

import { data, isEnsemble, isModel, SIZE_INDEX } from "#report/data.js";

const SUFFIXES = { 6: "M", 9: "B", 12: "T" }; // by power of ten

export const formatInteger = (value) => value.toLocaleString("en-US");
export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (fraction) => (fraction === null ? "–" : `${Math.round(100 * fraction)}%`);
export const appendUnit = (name, unit) => (unit ? `${name} (${unit})` : name);

// Such as 0.0278, 23,500 or 1.24B. `format_score` in metrics.py gives the same text.
export function formatScore(value, significantDigits = 3) {
  if (!Number.isFinite(value)) return "–";
  const scientific = value.toExponential(significantDigits - 1);
  const [mantissa, exponent] = scientific.split("e").map(Number);
  if (exponent < -4 || exponent >= 15) return scientific;
  const scale = exponent >= 6 ? exponent - (exponent % 3) : 0;
  const minimumFractionDigits = value ? Math.max(significantDigits - 1 - exponent + scale, 0) : 0;
  const scaled = Number(`${mantissa}e${exponent - scale}`);
  return scaled.toLocaleString("en-US", { minimumFractionDigits }) + (SUFFIXES[scale] ?? "");
}

// A hyperparameter's value, which can be a list of layer widths.
export function formatParam(value) {
  if (Array.isArray(value)) return `[${value.join(", ")}]`;
  if (typeof value !== "number") return String(value);
  return Number.isSafeInteger(value) ? formatInteger(value) : String(Number(value.toPrecision(3)));
}

export function formatMetricValue(value, metricIndex, significantDigits = 4) {
  if (metricIndex === SIZE_INDEX) return value ? formatInteger(value) : "–";
  return formatScore(value, significantDigits);
}

// Truncates in the middle, because similar names mostly differ at their ends.
export function truncate(text, maxLength) {
  const characters = [...text];
  if (characters.length <= maxLength) return text;
  const half = Math.floor(maxLength / 2);
  return [...characters.slice(0, half), "…", ...characters.slice(1 - half)].join("");
}

export function getEntryTitle(entry) {
  if (isEnsemble(entry)) return `Ensemble of ${entry.trials.length} networks`;
  return `${isModel(entry) ? "Model" : "Trial"} ${entry.name}`;
}

export function getMetricName(metricIndex, maxLength = 24) {
  const { head, metric } = data.metrics[metricIndex];
  return head === null ? metric : `${truncate(head, maxLength)} ${metric}`.trimEnd();
}

export const describeValue = (entry, metricIndex) =>
  `${getMetricName(metricIndex)}: ${formatMetricValue(entry.values[metricIndex], metricIndex)}`;
