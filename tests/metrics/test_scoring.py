import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from problems import make_all_heads_problem, make_linear_table, make_problem
from sklearn import metrics

from paretune.config import schema
from paretune.config.constraint import Constraint
from paretune.data.dataset import Split
from paretune.data.heads import HEAD_KINDS
from paretune.metrics.functions import METRICS, Outcome
from paretune.metrics.predictions import Predictions
from paretune.metrics.probabilities import compute_calibration
from paretune.metrics.scoring import CustomObjective, Scorer


def make_predictions(dataset, seed=1):
    """Rounded, so that there are ties."""
    rng, row_count = np.random.default_rng(seed), len(dataset.weights)
    by_head = {head.name: rng.uniform(0.05, 0.95, (row_count, head.units)).round(2) for head in dataset.heads}
    by_head["multiclass"] /= by_head["multiclass"].sum(axis=1, keepdims=True)
    by_head["binary"] = by_head["binary"] * 0.6 + 0.2 * np.nan_to_num(dataset.targets["binary"])
    by_head["regression"] *= 100
    return Predictions(np.arange(row_count), by_head)


def score_with_scikit_learn(kind, y_true, y_score, weights, threshold):
    options = {"sample_weight": weights}
    if kind != "multilabel":
        y_true = y_true[:, 0]
        y_score = y_score if kind == "multiclass" else y_score[:, 0]
    if kind in ("regression", "score"):
        scores = {
            "mae": metrics.mean_absolute_error(y_true, y_score, **options),
            "mse": metrics.mean_squared_error(y_true, y_score, **options),
            "rmse": metrics.root_mean_squared_error(y_true, y_score, **options),
            "r2": metrics.r2_score(y_true, y_score, **options),
        }
        if kind == "score":  # a soft target is two rows, one of each class
            class_weights = np.r_[weights * y_true, weights * (1 - y_true)]
            classes = np.repeat([1, 0], len(y_true))
            scores["log_loss"] = metrics.log_loss(classes, np.tile(y_score, 2), sample_weight=class_weights)
        return scores
    y_pred = y_score.argmax(axis=1) if kind == "multiclass" else y_score >= threshold
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        y_true, y_pred, average="binary" if kind == "binary" else "macro", zero_division=0, **options
    )
    columns = zip(y_true.T, y_score.T, strict=True) if kind == "multilabel" else [(y_true, y_score)]
    return {
        "log_loss": np.mean([metrics.log_loss(*column, **options) for column in columns]),
        "accuracy": metrics.accuracy_score(y_true, y_pred, **options),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "auc": metrics.roc_auc_score(y_true, y_score, multi_class="ovr", **options),
    }


def make_custom_scorer(dataset, function):
    column = dataset.head_columns[0]
    column = column.model_copy(update={"objective": "custom", "metrics": (*column.metrics, "custom")})
    return Scorer(dataclasses.replace(dataset, head_columns=[column]), [], {"y": CustomObjective(function)})


@pytest.mark.parametrize(("missing_fraction", "weighted"), [(0, False), (0.3, True)])
@pytest.mark.parametrize("kind", HEAD_KINDS)
def test_metrics_match_scikit_learn_on_labeled_rows(kind, missing_fraction, weighted):
    dataset = make_all_heads_problem(missing_fraction, weighted).dataset
    predictions, y_true = make_predictions(dataset), dataset.targets[kind]
    scores = Scorer(dataset, [], {}).compute_scores(predictions, {"binary": 0.4})
    rows = ~np.isnan(y_true[:, 0])
    assert rows.all() == (missing_fraction == 0)
    threshold = 0.4 if kind == "binary" else 0.5
    expected = score_with_scikit_learn(
        kind, y_true[rows], predictions.by_head[kind][rows], dataset.weights[rows], threshold
    )
    actual = {key.split("/")[1]: value for key, value in scores.items() if key.startswith(kind)}
    assert actual == pytest.approx(expected, rel=1e-6)


def test_dummy_predictor_is_the_best_constant_for_each_metric():
    dataset = make_all_heads_problem(missing_fraction=0.3).dataset
    scorer, rows = Scorer(dataset, [], {}), dataset.get_training_rows(Split("refit"))
    dummy_scores = scorer.compute_scores(scorer.predict_dummy(Split("refit"), rows), {})
    assert len(dummy_scores) == sum(len(head.metrics) for head in dataset.heads)
    random_predictions = make_predictions(dataset)
    for index in range(60):
        by_head = {name: y_score[[index] * len(rows)] for name, y_score in random_predictions.by_head.items()}
        for key, score in scorer.compute_scores(Predictions(rows, by_head), {}).items():
            sign = -1 if METRICS[key.split("/")[1]].maximize else 1
            assert sign * dummy_scores[key] <= sign * score + 1e-9, key


def test_predicting_zero_for_mostly_zero_noise_is_no_gain():
    rng = np.random.default_rng(0)
    dataset = make_problem(
        make_linear_table().assign(y=rng.exponential(9, 200) * (rng.random(200) < 0.3))
    ).dataset
    scorer = Scorer(dataset, [], {})
    dummy = scorer.predict_dummy_out_of_fold(dataset.get_splits("search"))
    zeros = Predictions(dummy.rows, {"y": np.zeros((len(dummy.rows), 1))})
    assert scorer.compute_scores(dummy, {})["y/mae"] == scorer.compute_scores(zeros, {})["y/mae"]
    np.testing.assert_equal(scorer.bootstrap_scores(dummy, {}), scorer.bootstrap_scores(zeros, {}))


def test_dummy_predictor_of_a_pinball_objective_is_its_quantile():
    def compute_pinball_loss(y_true, y_score):
        return metrics.mean_pinball_loss(y_true, y_score, alpha=0.9)

    scorer = make_custom_scorer(make_problem(make_linear_table()).dataset, compute_pinball_loss)
    rows = scorer.dataset.get_training_rows(Split("refit"))
    y_true = scorer.dataset.targets["y"][rows]
    expected = compute_pinball_loss(y_true, np.full_like(y_true, np.quantile(y_true, 0.9)))
    scores = scorer.compute_scores(scorer.predict_dummy(Split("refit"), rows), {})
    assert scores["y/custom"] == pytest.approx(expected, rel=1e-3)


def test_only_errors_are_minimized():
    assert set(METRICS) == set(schema.METRICS)
    assert {name for name in METRICS if not METRICS[name].maximize} == {"mae", "rmse", "mse", "log_loss"}


@pytest.mark.parametrize("fill_value", [0, 1, 1e9, np.nan])
def test_predictions_for_missing_labels_are_ignored(fill_value):
    dataset = make_all_heads_problem(0.3, binary={"objective": "f1"}).dataset
    scorer, expected = Scorer(dataset, [], {}), make_predictions(dataset)
    by_head = {
        name: np.where(np.isnan(dataset.targets[name][:, :1]), fill_value, y_score)
        for name, y_score in expected.by_head.items()
    }
    actual = Predictions(expected.rows, by_head)
    assert scorer.tune_thresholds(actual) == scorer.tune_thresholds(expected)
    assert scorer.compute_scores(actual, {}) == scorer.compute_scores(expected, {})
    np.testing.assert_equal(scorer.bootstrap_scores(actual, {}), scorer.bootstrap_scores(expected, {}))


@pytest.mark.parametrize(
    ("objective", "min_recall"), [("f1", 0), ("accuracy", 0), ("precision", 0.8), ("accuracy", 0.95)]
)
def test_threshold_is_the_best_that_meets_the_constraints(objective, min_recall):
    dataset = make_all_heads_problem(0.3, binary={"objective": objective}).dataset
    scorer = Scorer(dataset, [Constraint.parse(f"binary.recall>={min_recall}")], {})
    predictions = make_predictions(dataset)
    tuned = scorer.compute_scores(predictions, scorer.tune_thresholds(predictions))
    thresholds = np.unique(predictions.by_head["binary"])
    candidates = [scorer.compute_scores(predictions, {"binary": threshold}) for threshold in thresholds]
    best = max(
        scores[f"binary/{objective}"] for scores in candidates if scores["binary/recall"] >= min_recall
    )
    assert tuned["binary/recall"] >= min_recall
    assert tuned[f"binary/{objective}"] == pytest.approx(best)


def test_threshold_is_the_default_when_no_score_depends_on_it():
    dataset = make_all_heads_problem(binary={"objective": "auc"}).dataset
    assert Scorer(dataset, [], {}).tune_thresholds(make_predictions(dataset)) == {"binary": 0.5}


def test_bootstrap_gives_the_standard_error_of_a_mean_for_built_in_and_custom_objectives():
    dataset = make_problem(make_linear_table()).dataset
    residuals = np.random.default_rng(0).uniform(1, 5, (200, 1))
    predictions = Predictions(np.arange(200), {"y": dataset.targets["y"] + residuals})
    built_in = Scorer(dataset, [], {}).bootstrap_scores(predictions, {})["y/mae"]
    custom = make_custom_scorer(dataset, metrics.mean_absolute_error).bootstrap_scores(predictions, {})
    assert built_in.std() == pytest.approx(residuals.std() / 200**0.5, rel=0.2)
    np.testing.assert_allclose(custom["y/custom"], built_in)


@pytest.mark.parametrize("objective", ["f1", "auc"])
def test_bootstrap_of_a_multiclass_metric_is_centered_on_its_score(objective):
    dataset = make_all_heads_problem(multiclass={"objective": objective}).dataset
    scorer, predictions, key = Scorer(dataset, [], {}), make_predictions(dataset), f"multiclass/{objective}"
    resamples = scorer.bootstrap_scores(predictions, {})[key]
    assert abs(resamples.mean() - scorer.compute_scores(predictions, {})[key]) < resamples.std() / 2


def test_scoring_many_classes_makes_no_dense_copy():
    rng, row_count, class_count = np.random.default_rng(0), 10_000, 500
    table = pd.DataFrame({"x": rng.random(row_count), "y": rng.integers(class_count, size=row_count)})
    dataset = make_problem(table, {"y": "multiclass"}).dataset
    scorer, rows = Scorer(dataset, [], {}), np.arange(row_count)
    y_score = rng.random((row_count, class_count), np.float32)
    tracemalloc.start()
    for predictions in (Predictions(rows, {"y": y_score}), scorer.predict_dummy(Split("refit"), rows)):
        assert len(scorer.compute_scores(Predictions.concatenate([predictions]), {})) == 6
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < y_score.nbytes / 4


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
def test_calibration_counts_the_events_in_each_bin_of_probability(kind):
    head = next(head for head in make_all_heads_problem().dataset.heads if head.name == kind)
    y_score = np.full((4, head.units), 0.85)
    y_score[:, 1:] = 0.05
    y_true = np.array([[0], [0], [0], [1]]) if head.is_exclusive else (y_score > 0.5) * [[1], [1], [1], [0]]
    calibration = compute_calibration(Outcome(head, y_true, y_score))
    assert [values[-1] for values in calibration.values()] == pytest.approx([0.85, 0.75, 4])
