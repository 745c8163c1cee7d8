// A card of panels for each head. A panel is `{ caption, node }`, or `{ caption, draw }` for a plot.

import { data, range } from "#report/data.js";
import { makeElement, makeHint } from "#report/dom.js";
import { isPrinting, onPrintChange } from "#report/print.js";

const MAX_HEADS_WITHOUT_MENU = 3;

function drawCards(container, headIndexes, makePanels) {
  // Deferred, because Plotly finishes a plot's layout in a promise, which throws if the plot is purged.
  for (const node of container.querySelectorAll(".plot")) setTimeout(Plotly.purge, 0, node);
  const pendingPlots = [];
  const renderPanel = ({ caption, draw, node = makeElement("div", { className: "plot" }), note }) => {
    if (draw) pendingPlots.push(() => draw(node));
    const className = node.matches(".scroll") ? "tabular" : "";
    return makeElement(
      "div",
      { className },
      makeElement("h4", {}, caption),
      node,
      note ? makeHint(note) : null,
    );
  };
  const cards = headIndexes.map((headIndex) => {
    const panels = makeElement("div", { className: "panels" }, makePanels(headIndex).map(renderPanel));
    const heading = makeElement("h3", {}, data.heads[headIndex].name);
    return makeElement("div", { className: "card", hidden: !panels.children.length }, heading, panels);
  });
  container.replaceChildren(...cards);
  for (const draw of pendingPlots) draw(); // The nodes have a size only once they are in the document.
}

// Returns a function that redraws `container`. With many heads, a menu in `menuContainer` selects one.
export function initHeadCards(container, menuContainer, makePanels) {
  const menu = makeElement(
    "select",
    {},
    data.heads.map((head) => new Option(head.name, head.name)),
  );
  const hasMenu = data.heads.length > MAX_HEADS_WITHOUT_MENU;
  const redraw = () =>
    drawCards(
      container,
      hasMenu && !isPrinting ? [menu.selectedIndex] : range(data.heads.length),
      makePanels,
    );
  if (hasMenu) {
    menu.addEventListener("change", redraw);
    menuContainer.append(makeElement("label", {}, data.isScript ? "Objective " : "Head ", menu));
    onPrintChange(redraw);
  }
  return redraw;
}
