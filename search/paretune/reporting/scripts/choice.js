// Model selection without any DOM. It mirrors `choose_model` in selection/preference.py; tests compare the two.
// A constraint is `{ metricIndex, operator, bound }`.

import { data, SIZE_INDEX } from "#report/data.js";

const sum = (values) => values.reduce((total, value) => total + value, 0);

// The first item with the lowest key.
export const findMinimum = (items, getKey) =>
  items.reduce((best, item) => (getKey(item) < getKey(best) ? item : best));

export function getViolation(value, { operator, bound }) {
  if (!Number.isFinite(value)) return Infinity;
  return Math.max((value - bound) * (operator === "<=" ? 1 : -1), 0) / (Math.abs(bound) || 1);
}

export const getTotalViolation = (entry, constraints) =>
  sum(constraints.map((constraint) => getViolation(entry.values[constraint.metricIndex], constraint)));

// Whether every head has the same positive priority, and no cost has any.
export const isDefaultPriorities = (priorities) =>
  priorities[0] > 0 &&
  data.criteria.every(({ isCost }, index) => priorities[index] === (isCost ? 0 : priorities[0]));

// `smallestWithin` is a fraction, or null.
export function chooseModel(feasibleModels, priorities, smallestWithin) {
  const getScore = (model) => {
    const modelIndex = data.models.indexOf(model);
    const terms = data.criteria.map(
      ({ terms }, index) => priorities[index] && priorities[index] * (terms[modelIndex] ?? Infinity),
    );
    return sum(terms) / sum(priorities);
  };
  const best = findMinimum(feasibleModels, getScore);
  if (smallestWithin === null) {
    return (isDefaultPriorities(priorities) && feasibleModels.find((model) => model.recommended)) || best;
  }
  const candidates = feasibleModels.filter(
    (model) => getScore(model) <= getScore(best) + Math.log1p(smallestWithin),
  );
  return findMinimum(
    candidates.toSorted((a, b) => getScore(a) - getScore(b)),
    (model) => model.values[SIZE_INDEX],
  );
}

// The tightest bound of four significant digits that `value` satisfies. An integer is exact.
export function suggestBound(value, operator) {
  if (Number.isSafeInteger(value)) return value;
  const bound = Number(value.toPrecision(4));
  if (!getViolation(value, { operator, bound })) return bound;
  const step = 10 ** (Math.floor(Math.log10(Math.abs(value))) - 3);
  return Number((operator === "<=" ? bound + step : bound - step).toPrecision(4));
}
