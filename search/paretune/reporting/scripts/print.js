// Paper has no scrollbars or menus, so before printing every view is redrawn in full at the paper's width.

export let isPrinting = false;
const printListeners = [];
let openedDetails = [];

// `listener` runs after each change of `isPrinting`.
export function onPrintChange(listener) {
  printListeners.push(listener);
}

function setPrinting(value) {
  isPrinting = value;
  document.documentElement.classList.toggle("printing", isPrinting);
  for (const listener of printListeners) listener();
  if (isPrinting) openedDetails = document.querySelectorAll("details:not([open])");
  for (const details of openedDetails) details.open = isPrinting;
  for (const plot of document.querySelectorAll(".js-plotly-plot")) Plotly.relayout(plot, { autosize: true });
  for (const container of document.querySelectorAll(".scroll")) {
    const scale = isPrinting ? container.clientWidth / container.scrollWidth : 1;
    // Scaled text does not shrink exactly in proportion, hence the margin.
    for (const child of container.children) child.style.zoom = scale < 1 ? 0.95 * scale : "";
  }
}

export function initPrinting() {
  addEventListener("beforeprint", () => setPrinting(true));
  addEventListener("afterprint", () => setPrinting(false));
}
