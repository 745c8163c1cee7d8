// The entry point.

import { initChooser } from "#report/chooser.js";
import { data, selectEntry } from "#report/data.js";
import { copyCommand } from "#report/dom.js";
import { initFront } from "#report/front.js";
import { initHyperparameters } from "#report/hyperparameters.js";
import { initModel } from "#report/model.js";
import { initParallel } from "#report/parallel.js";
import { initPrinting } from "#report/print.js";
import { initReloading } from "#report/reload.js";
import { initTable } from "#report/table.js";

document.addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) copyCommand(target);
  if (target.dataset?.select) selectEntry(target.dataset.select);
});

if (data.models.length) {
  initFront();
  initParallel();
  initTable();
  initChooser();
  initModel();
  selectEntry((data.models.find((model) => model.recommended) ?? data.models[0]).name);
  await new Promise((resolve) => setTimeout(resolve)); // The remaining plots are far below the first screen.
  initHyperparameters();
}
initPrinting();
initReloading();
document.body.dataset.ready = "true";
