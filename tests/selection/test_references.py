"""The linear and gradient-boosted reference models."""

import numpy as np
import pandas as pd
import pytest
from problems import make_all_heads_problem, make_problem
from running import QUICK_SPACE, run_in_process

from paretune.search.budget import Budget
from paretune.selection import references
from paretune.selection.reference_models import fit_references


def make_task(dataset):
    return references.make_reference_task(dataset, Budget(0), reevaluates=True)


def test_every_head_kind_is_fitted_with_missing_labels():
    dataset = make_all_heads_problem(missing_fraction=0.2, regression={"transform": "log"}).dataset
    fits = {(fit.name, fit.head): fit.y_score for fit in fit_references(make_task(dataset))}
    for name in ("linear", "boosting"):
        for head in dataset.heads:
            assert fits[name, head.name].shape == (len(dataset.test_rows), head.units)
        assert fits[name, "multiclass"].sum(axis=1) == pytest.approx(1)
        assert np.median(fits[name, "regression"]) == pytest.approx(np.exp(3), rel=0.5)


def test_text_is_used_and_a_large_table_is_sampled(monkeypatch):
    monkeypatch.setattr(references, "_MAX_TRAINING_ROWS", 100)
    rng = np.random.default_rng(0)
    labels = rng.choice(["billing", "outage"], 300)
    texts = [f"{' '.join(rng.choice(list('abcdefgh'), 6))} about {label}" for label in labels]
    dataset = make_problem(pd.DataFrame({"body": texts, "y": labels}), inputs={"body": "text"}).dataset
    task = make_task(dataset)
    assert (task.max_training_rows, len(task.dataset.weights)) == (100, 100 + len(dataset.test_rows))
    for fit in fit_references(task):
        assert np.array_equal(fit.y_score > 0.5, dataset.targets["y"][task.held_out_rows] == 1)


@pytest.mark.parametrize("test_fraction", [0, 0.2])
def test_run_records_that_a_reference_beats_an_undertrained_network(tmp_path, test_fraction):
    x = np.random.default_rng(0).normal(size=400)
    table = pd.DataFrame({"x": x, "y": 3 * x + np.random.default_rng(1).normal(0, 0.1, 400)})
    space = {"heads": "y", "space": QUICK_SPACE | {"epochs": 1, "learning_rate": 1e-5}}
    run = run_in_process(
        space, tmp_path, fits_references=True, data=table, trials=1, test=test_fraction, validation=0.3
    )
    card = run.saved_front.recommended
    assert card.references["linear"].scores["y/mae"] == pytest.approx(0.08, abs=0.02)
    for reference in card.references.values():
        difference = reference.differences["y/mae"]
        assert difference.classify(run.info.objectives[0]) == "worse"
        assert difference.value + reference.scores["y/mae"] == pytest.approx(
            (card.test or card.validation)["y/mae"]
        )
