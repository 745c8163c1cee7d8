// DOM helpers. Text enters the page only as text nodes, so a user's names are never parsed as markup.

import { data } from "#report/data.js";
import { getMetricName } from "#report/format.js";

export const getElement = (id) => document.getElementById(id);

export function makeElement(tagName, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tagName), properties);
  node.append(...children.flat().filter((child) => child !== null && child !== false));
  return node;
}

export const makeSmall = (text) => makeElement("small", {}, text);
export const makeHint = (...children) => makeElement("p", { className: "hint" }, ...children);
export const makeTag = (text, kind = "") => makeElement("span", { className: `tag ${kind}` }, text);
export const makeNumberCell = (...children) => makeElement("td", { className: "number" }, ...children);
export const makeNumberHeader = (...children) => makeElement("th", { className: "number" }, ...children);
export const makeNameCell = (text) => makeElement("th", { title: text }, text);
export const makeScrollable = (node) => makeElement("div", { className: "scroll" }, node);
export const makeMetricOptions = (metricIndexes) =>
  metricIndexes.map((index) => new Option(getMetricName(index, 60), index));

export function makeTable(headerCells, rows, className = "") {
  const header = makeElement("thead", {}, makeElement("tr", {}, headerCells));
  return makeElement("table", { className }, header, makeElement("tbody", {}, rows));
}

// As Python's `shlex.quote`.
const quoteArgument = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

export function makeExportCommand(options) {
  const code = makeElement("code", {}, [data.command, ...options.map(quoteArgument)].join(" "));
  return makeElement(
    "div",
    { className: "command" },
    code,
    makeElement("button", { className: "copy" }, "Copy"),
  );
}

export async function copyCommand(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // The browser denied clipboard access.
  }
  setTimeout(() => {
    button.textContent = "Copy";
  }, 1500);
}
