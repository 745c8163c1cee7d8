// The network diagram: inputs, trunk and branches, from left to right.

import { data, isEnsemble, range } from "#report/data.js";
import { getElement, makeElement, makeHint, makeScrollable, makeSmall } from "#report/dom.js";
import { formatCount, formatInteger, formatPercent } from "#report/format.js";

const makeConnector = () => makeElement("div", { className: "connector" });
const makeBox = (kind, name, ...notes) =>
  makeElement(
    "div",
    { className: `box ${kind}`, title: name },
    makeElement("strong", {}, name),
    notes.map(makeSmall),
  );

function makeLayers(sequenceIndex, pixelsPerDoubling) {
  const makeLayer = ([width, activation]) => {
    const node = makeBox("layer", formatInteger(width), activation);
    node.style.minHeight = `${pixelsPerDoubling * Math.log2(width + 1)}px`;
    return [node, makeConnector()];
  };
  const layers = data.customModel ? [] : data.layerSequences[sequenceIndex];
  return makeElement("div", { className: "layers" }, makeConnector(), layers.flatMap(makeLayer));
}

function makeInputBox() {
  const entries = Object.entries(data.inputCounts);
  const total = entries.reduce((sum, [, count]) => sum + count, 0);
  return makeBox("", formatCount(total, "input"), ...entries.map(([kind, count]) => `${count} × ${kind}`));
}

function makeBranch(entry, headIndex) {
  const { name, kind, labelCount } = data.heads[headIndex];
  const outputs = labelCount > 2 ? `${labelCount} labels` : kind;
  const weight = entry.lossWeights
    ? `loss weight ${formatPercent(entry.lossWeights[headIndex])}`
    : "learned loss weight";
  const layers = makeLayers(entry.layers[headIndex + 1], data.heads.length > 3 ? 0 : 8);
  return makeElement("div", { className: "branch" }, layers, makeBox("head", name, `${outputs} · ${weight}`));
}

export function drawDiagram(entry) {
  const trunk = data.customModel
    ? [makeConnector(), makeBox("layer", data.customModel, "custom model"), makeConnector()]
    : makeLayers(entry.layers[0], 14);
  const branches = makeElement(
    "div",
    { className: "branches" },
    range(data.heads.length).map((index) => makeBranch(entry, index)),
  );
  getElement("diagram").replaceChildren(
    makeElement("h3", {}, isEnsemble(entry) ? `Its first network, from trial ${entry.trials[0]}` : "Network"),
    makeHint(
      data.customModel
        ? "Your code builds its layers."
        : "The shared trunk is blue and each head's branch is green. A box is a dense layer, with its units and activation.",
    ),
    makeScrollable(makeElement("div", { className: "network" }, makeInputBox(), trunk, branches)),
  );
}
