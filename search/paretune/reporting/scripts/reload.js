// While a search runs it rewrites the file, and the page reloads with the same view.

import { data, selectEntry, selected } from "#report/data.js";
import { getElement } from "#report/dom.js";
import { isPrinting } from "#report/print.js";

const RELOAD_DELAY_MS = 15_000;
const STALE_AGE_MS = 600_000;

const getControls = () => [...document.querySelectorAll("#front select, #zoom, section > .controls select")];
let initialEntry;
let reloadTimeout;

function reloadPage() {
  if (!getElement("auto-reload").checked || isPrinting) return scheduleReload();
  const view = {
    // Unless the user selected an entry, the selection follows the best trial.
    entryName: selected === initialEntry ? null : selected.name,
    controls: getControls().map((control) => (control.matches("select") ? control.value : control.checked)),
    scrollY,
  };
  history.replaceState(view, "");
  location.reload();
}

function scheduleReload() {
  clearTimeout(reloadTimeout);
  reloadTimeout = setTimeout(reloadPage, RELOAD_DELAY_MS);
}

function restoreView({ entryName, controls, scrollY }) {
  selectEntry(entryName);
  for (const [index, control] of getControls().slice(0, controls.length).entries()) {
    control[control.matches("select") ? "value" : "checked"] = controls[index];
    control.dispatchEvent(new Event("change"));
  }
  scrollTo(0, scrollY);
}

export function initReloading() {
  if (data.writtenAt === null) return;
  initialEntry = selected;
  if (history.state) restoreView(history.state);
  const writtenAt = new Date(1000 * data.writtenAt);
  const isStale = Date.now() - writtenAt > STALE_AGE_MS;
  getElement("updated").textContent =
    `Last written ${writtenAt.toLocaleString()}${isStale ? ", so it may have been killed" : ""}.`;
  // Input postpones the reload, which would close an open menu.
  for (const type of ["pointerdown", "keydown", "wheel"])
    addEventListener(type, scheduleReload, { passive: true });
  scheduleReload();
}
