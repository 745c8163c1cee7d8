// The sortable table of the front or of all trials. Its rows form a radio group: one tab stop, moved by arrow keys.

import {
  data,
  distilledModels,
  ERROR_INDEX,
  ensembles,
  getTrial,
  isDerived,
  isEnsemble,
  isModel,
  LATENCY_INDEX,
  models,
  onSelection,
  range,
  SIZE_INDEX,
  selectEntry,
  selected,
  singleModels,
} from "#report/data.js";
import { getElement, makeElement, makeNumberCell, makeSmall, makeTable, makeTag } from "#report/dom.js";
import { formatInteger, formatMetricValue, getEntryTitle, truncate } from "#report/format.js";
import { isPrinting, onPrintChange } from "#report/print.js";

const PAGE_SIZE = 100;
const PRINTED_COLUMN_COUNT = 7; // in each of the tables into which a printed one is split
const state = { sortColumnId: null, sortDirection: 1, pageIndex: 0 };
const isFrontShown = () => getElement("scope").value === "front";

function makeMetricColumn(metricIndex, field, source) {
  const { head, metric, unit } = data.metrics[metricIndex];
  const [label, detail] =
    head === null ? [metric, unit] : [isPrinting ? head : truncate(head, 18), `${metric}\n${source}`.trim()];
  return {
    id: `${field} ${metricIndex}`,
    metricIndex,
    label,
    detail,
    getValue: (entry) => entry[field][metricIndex],
  };
}

function makeColumns() {
  const isFront = isFrontShown();
  const nameColumn = {
    id: "name",
    label: isFront ? "Model" : "Trial",
    detail: "",
    getValue: (entry) => (isDerived(entry) ? -entry.values[SIZE_INDEX] : Number(entry.name)),
  };
  // The costs come first, so that they stay visible however many heads there are.
  const metricIndexes = new Set([SIZE_INDEX, LATENCY_INDEX, ERROR_INDEX, ...range(data.objectiveCount)]);
  metricIndexes.delete(-1);
  const testIndexes = isFront && data.hasTest ? range(data.heads.length) : [];
  return [
    nameColumn,
    ...[...metricIndexes].map((index) =>
      makeMetricColumn(index, "values", isFront ? "validation" : "search"),
    ),
    ...testIndexes.map((index) => makeMetricColumn(index, "test", "test")),
  ];
}

function getSortedEntries(columns) {
  const entries = isFrontShown()
    ? [...ensembles, ...distilledModels.toReversed(), ...singleModels]
    : data.trials;
  const getValue = columns.find((column) => column.id === state.sortColumnId)?.getValue;
  if (!getValue) return entries;
  const isMissing = (entry) => getValue(entry) === null;
  return entries.toSorted(
    (a, b) => isMissing(a) - isMissing(b) || state.sortDirection * (getValue(a) - getValue(b)),
  );
}

function makeHeaderCell({ id, label, detail }) {
  const isSorted = state.sortColumnId === id;
  const onclick = () => {
    Object.assign(state, {
      sortColumnId: id,
      sortDirection: isSorted ? -state.sortDirection : 1,
      pageIndex: 0,
    });
    drawTable();
    getElement("models").querySelector("[aria-sort] button").focus();
  };
  const [arrow, order] = state.sortDirection > 0 ? [" ▲", "ascending"] : [" ▼", "descending"];
  const button = makeElement("button", { onclick }, label, isSorted && arrow, makeSmall(detail));
  return makeElement(
    "th",
    { className: id === "name" ? "" : "number", ariaSort: isSorted ? order : null },
    button,
  );
}

export function makeRow(entry, [, ...metricColumns]) {
  const radio = makeElement("input", {
    type: "radio",
    name: "entry",
    value: entry.name,
    ariaLabel: getEntryTitle(entry),
  });
  const tags = [
    entry.recommended === true && makeElement("span", { title: "recommended" }, " ★"),
    !isDerived(entry) && getTrial(entry).isBaseline && makeTag("baseline"),
    !isFrontShown() && models.has(entry.name) && makeTag("front", "better"),
    !isFrontShown() &&
      entry.state !== "complete" &&
      makeTag(entry.state === "stopped" ? "pruned" : entry.state),
  ];
  const header = makeElement(
    "th",
    {},
    !isPrinting && radio,
    isEnsemble(entry) ? "Ensemble" : entry.name,
    tags,
  );
  const cells = metricColumns.map(({ getValue, metricIndex }) =>
    makeNumberCell(formatMetricValue(getValue(entry), metricIndex, 3)),
  );
  // An arrow key in a radio group also dispatches a click.
  const onclick = () => {
    radio.focus({ preventScroll: true });
    selectEntry(entry.name);
  };
  const row = makeElement("tr", { className: isEnsemble(entry) ? "ensemble" : "", onclick }, header, cells);
  row.dataset.name = entry.name;
  return row;
}

function splitColumns([nameColumn, ...metricColumns]) {
  const tableCount = isPrinting ? Math.ceil(metricColumns.length / PRINTED_COLUMN_COUNT) : 1;
  const size = Math.ceil(metricColumns.length / tableCount);
  return range(tableCount).map((index) => [
    nameColumn,
    ...metricColumns.slice(index * size, (index + 1) * size),
  ]);
}

function drawTable() {
  const columns = makeColumns();
  const entries = getSortedEntries(columns);
  const start = state.pageIndex * PAGE_SIZE;
  const shown = isPrinting && isFrontShown() ? entries : entries.slice(start, start + PAGE_SIZE);
  const tables = splitColumns(columns).map((part) =>
    makeTable(
      part.map(makeHeaderCell),
      shown.map((entry) => makeRow(entry, part)),
    ),
  );
  getElement("models").replaceChildren(...tables);
  getElement("pager").hidden = shown.length === entries.length;
  getElement("page").textContent =
    `${formatInteger(start + 1)}–${formatInteger(start + shown.length)} of ${formatInteger(entries.length)}`;
  // Not `disabled`, which would drop the keyboard focus.
  getElement("previous").ariaDisabled = String(start === 0);
  getElement("next").ariaDisabled = String(start + PAGE_SIZE >= entries.length);
  checkSelectedRow();
}

// Returns the selected entry's row, or undefined if the table does not show it.
function checkSelectedRow() {
  const radio = getElement("models").querySelector(`input[value="${selected.name}"]`);
  if (radio) radio.checked = true;
  return radio?.closest("tr");
}

function revealSelectedRow() {
  if (!checkSelectedRow()) {
    getElement("scope").value = isModel(selected) ? "front" : "all";
    state.pageIndex = Math.floor(getSortedEntries(makeColumns()).indexOf(selected) / PAGE_SIZE);
    drawTable();
  }
  // Not `scrollIntoView`, which would also scroll the page.
  const [container, offset] = [getElement("models"), checkSelectedRow().offsetTop];
  const isVisible =
    offset >= container.scrollTop + 40 && offset <= container.scrollTop + container.clientHeight - 40;
  if (!isVisible) container.scrollTop = offset - 200;
}

export function initTable() {
  const showPage = (pageIndex) => {
    state.pageIndex = pageIndex;
    drawTable();
  };
  getElement("scope").addEventListener("change", () => showPage(0));
  for (const [id, step] of [
    ["previous", -1],
    ["next", 1],
  ]) {
    getElement(id).addEventListener("click", ({ target }) => {
      if (target.ariaDisabled !== "true") showPage(state.pageIndex + step);
    });
  }
  onSelection(revealSelectedRow);
  onPrintChange(drawTable);
}
