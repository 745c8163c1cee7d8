"""What is derived from a head's probabilities: the tuned decision threshold and the reliability diagram."""

from collections.abc import Sequence

import numpy as np

from paretune.config.constraint import Constraint
from paretune.metrics.functions import METRICS, Outcome, compute_from_counts

DEFAULT_THRESHOLD = 0.5
_THRESHOLD_METRICS = [name for name, metric in METRICS.items() if metric.uses_threshold]
_BIN_COUNT = 10


def tune_threshold(outcome: Outcome, weights: np.ndarray, constraints: Sequence[Constraint]) -> float:
    """Returns the best threshold for the head's objective among those that violate `constraints` least.

    Ties go to the threshold nearest to 0.5.
    """
    head = outcome.head
    constrained_metrics = [
        (constraint, metric)
        for constraint in constraints
        for metric in _THRESHOLD_METRICS
        if constraint.key == f"{head.name}/{metric}"
    ]
    if not constrained_metrics and head.column.objective not in _THRESHOLD_METRICS:
        return DEFAULT_THRESHOLD
    thresholds, curves = _compute_curves(outcome.y_true[:, 0], outcome.y_score[:, 0].astype(float), weights)
    violations = np.zeros(len(thresholds))
    for constraint, metric in constrained_metrics:
        violations += [max(constraint.get_violation({constraint.key: score}), 0) for score in curves[metric]]
    scores = curves.get(head.column.objective, np.zeros(len(thresholds)))
    order = np.lexsort((np.abs(thresholds - DEFAULT_THRESHOLD), -scores.round(12), violations))
    return float(thresholds[order[0]])


def _compute_curves(
    y_true: np.ndarray, y_score: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns the candidate thresholds, and each metric's score at each."""
    edges = np.concatenate([[0], np.unique(y_score), [1]])
    thresholds = np.append(DEFAULT_THRESHOLD, (edges[1:] + edges[:-1]) / 2)
    thresholds = thresholds.astype(np.float32).astype(float)  # as they compare with a model's float32 outputs
    order = np.argsort(-y_score)
    counts_above = np.searchsorted(-y_score[order], -thresholds, side="right")
    predicted_positives = np.append(0, weights[order].cumsum())[counts_above]
    true_positives = np.append(0, (weights * y_true)[order].cumsum())[counts_above]
    actual_positives = np.full(len(thresholds), weights @ y_true)
    curves = {
        metric: compute_from_counts(metric, true_positives, predicted_positives, actual_positives)
        for metric in ("precision", "recall", "f1")
    }
    errors = predicted_positives + actual_positives - 2 * true_positives
    return thresholds, curves | {"accuracy": 1 - errors / weights.sum()}


def compute_calibration(outcome: Outcome) -> dict[str, list[float]]:
    """The fields of `storage.records.Calibration`, over equal-width bins of probability that are not empty.

    A multiclass head is judged by its most probable label, and a multilabel head by all labels together.
    """
    if outcome.head.is_exclusive:
        probabilities, events = outcome.y_score.max(axis=1), (outcome.y_pred == outcome.y_true)[:, 0]
    else:
        probabilities, events = outcome.y_score.ravel(), outcome.y_true.ravel()
    is_finite = np.isfinite(probabilities)
    probabilities, events = probabilities[is_finite], events[is_finite]
    bins = np.minimum(probabilities * _BIN_COUNT, _BIN_COUNT - 1).astype(np.intp)
    counts = np.bincount(bins)
    predicted, observed = (
        np.bincount(bins, v)[counts > 0] / counts[counts > 0] for v in (probabilities, events)
    )
    return {
        "predicted": predicted.tolist(),
        "observed": observed.tolist(),
        "counts": counts[counts > 0].tolist(),
    }
