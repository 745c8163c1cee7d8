"""The choice among candidates whose validation residuals are given."""

from types import SimpleNamespace

import numpy as np
import pytest
from problems import make_linear_table, make_problem

from paretune.config.constraint import Constraint
from paretune.metrics.predictions import Predictions
from paretune.metrics.scoring import Scorer
from paretune.pareto.objective import Metrics, Objective
from paretune.selection.candidates import ModelCandidate, Selection, TrainedNetwork
from paretune.selection.recommendation import rank_candidates

DATASET = make_problem(make_linear_table()).dataset
ROWS = np.arange(DATASET.non_test_row_count)
RESIDUALS = np.random.default_rng(0).normal(size=(len(ROWS), 1))
SHUFFLED = RESIDUALS[::-1]  # the same error, on other rows


def rank(models, limits=(), trial_optimism=0.0):
    """`models` maps a name to its parameter count and its residuals."""
    scorer, candidates = Scorer(DATASET, [], {}), []
    for name, (parameters, residuals) in models.items():
        predictions = Predictions(ROWS, {"y": DATASET.targets["y"][ROWS] + residuals})
        metrics = Metrics(validation=scorer.compute_scores(predictions, {}))
        network = TrainedNetwork(None, None, None, {}, parameters)
        candidates.append(ModelCandidate(name, [network], predictions, metrics, None))
    info = SimpleNamespace(objectives=[Objective(name="y", key="y/mae", dummy_score=5)], source=None)
    run = SimpleNamespace(info=info, constraints=[Constraint.parse(text) for text in limits])
    selection = Selection(candidates, trial_optimism=trial_optimism)
    return [model.name for model in rank_candidates(selection, run, scorer)]


@pytest.mark.parametrize(
    ("residuals", "expected"),
    [
        pytest.param(1.005 * SHUFFLED, ["distilled-100", "ensemble"], id="within noise"),
        pytest.param(1.005 * RESIDUALS, ["ensemble", "distilled-100"], id="worse on every row"),
        pytest.param(1.03 * SHUFFLED, ["ensemble", "distilled-100"], id="within noise but over 1% worse"),
        pytest.param(0.99 * RESIDUALS, ["distilled-100"], id="dominates"),
    ],
)
def test_smaller_model_is_recommended_only_where_it_is_as_good(residuals, expected):
    assert rank({"ensemble": (9000, RESIDUALS), "distilled-100": (100, residuals)}) == expected


def test_trial_is_charged_for_its_selection():
    models = {"ensemble": (9000, RESIDUALS), "3": (100, 1.005 * SHUFFLED)}
    assert (rank(models)[0], rank(models, trial_optimism=0.02)[0]) == ("3", "ensemble")


def test_ensemble_that_breaks_a_limit_is_listed_but_not_recommended():
    models = {"ensemble": (9000, RESIDUALS), "3": (100, 2 * RESIDUALS), "4": (2000, 1.5 * RESIDUALS)}
    assert rank(models, ["parameters<=1000"]) == ["3", "ensemble"]
