"""The built-in metrics. `weights` has shape (..., rows), so one call scores many bootstrap resamples.

No metric makes a (rows, classes) copy of a multiclass head's targets or probabilities.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from paretune.data.heads import Head

_MIN_PROBABILITY = float(np.finfo(np.float32).eps)
_AUC_CHUNK_COLUMNS = 32


@dataclass(frozen=True)
class Outcome:
    """One head's labeled rows and their predictions. `data.heads.base` gives the shapes."""

    head: Head
    y_true: np.ndarray
    y_score: np.ndarray
    threshold: float = 0.5

    @cached_property
    def y_pred(self) -> np.ndarray:
        return self.head.predict_targets(self.y_score, self.threshold)


@dataclass(frozen=True)
class Metric:
    compute: Callable[[Outcome, np.ndarray], np.ndarray]
    maximize: bool = False
    uses_threshold: bool = False


def _average(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ values / weights.sum(axis=-1)


def _compute_mae(outcome: Outcome, weights: np.ndarray) -> np.ndarray:
    return _average(np.abs(outcome.y_score - outcome.y_true)[:, 0], weights)


def _compute_mse(outcome: Outcome, weights: np.ndarray) -> np.ndarray:
    return _average(np.square(outcome.y_score - outcome.y_true)[:, 0], weights)


def _compute_r2(outcome: Outcome, weights: np.ndarray) -> np.ndarray:
    centered = outcome.y_true[:, 0] - outcome.y_true.mean()
    variance = _average(centered**2, weights) - _average(centered, weights) ** 2
    return 1 - _compute_mse(outcome, weights) / variance


def _compute_log_loss(outcome: Outcome, weights: np.ndarray) -> np.ndarray:
    y_true, y_score = outcome.y_true, outcome.y_score
    if outcome.head.is_exclusive:
        return -_average(
            np.log(_clip(np.take_along_axis(y_score, y_true.astype(int), axis=1)))[:, 0], weights
        )
    y_score = _clip(y_score)
    return -_average((y_true * np.log(y_score) + (1 - y_true) * np.log1p(-y_score)).mean(axis=1), weights)


def _clip(probabilities: np.ndarray) -> np.ndarray:
    return probabilities.astype(float).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)


def _compute_accuracy(outcome: Outcome, weights: np.ndarray) -> np.ndarray:
    return _average((outcome.y_pred == outcome.y_true).all(axis=1), weights)


def compute_from_counts(
    metric: str, true_positives: np.ndarray, predicted_positives: np.ndarray, actual_positives: np.ndarray
) -> np.ndarray:
    """Returns precision, recall or f1, and 0 where it is undefined."""
    denominator = {
        "precision": predicted_positives,
        "recall": actual_positives,
        "f1": (predicted_positives + actual_positives) / 2,
    }[metric]
    return true_positives / np.where(denominator > 0, denominator, 1)


def _compute_macro_average(metric: str, outcome: Outcome, weights: np.ndarray) -> np.ndarray:
    y_true, y_pred = outcome.y_true, outcome.y_pred
    if outcome.head.is_exclusive:
        sum_by_class = partial(_sum_by_class, class_count=outcome.head.units)
        true_positives = sum_by_class(y_true, weights * (y_true == y_pred)[:, 0])
        predicted_positives, actual_positives = sum_by_class(y_pred, weights), sum_by_class(y_true, weights)
    else:
        true_positives = weights @ (y_pred * y_true)
        predicted_positives, actual_positives = weights @ y_pred, weights @ y_true
    by_label = compute_from_counts(metric, true_positives, predicted_positives, actual_positives)
    return by_label.sum(axis=-1) / np.maximum((predicted_positives + actual_positives > 0).sum(axis=-1), 1)


def _sum_by_class(classes: np.ndarray, weights: np.ndarray, class_count: int) -> np.ndarray:
    indexes = classes[:, 0].astype(int)
    return np.apply_along_axis(
        lambda row_weights: np.bincount(indexes, row_weights, class_count), -1, weights
    )


def _compute_auc(outcome: Outcome, weights: np.ndarray) -> np.ndarray:
    is_unweighted = weights.ndim == 1 and (weights == weights[0]).all()
    areas = []
    for start in range(0, outcome.head.units, _AUC_CHUNK_COLUMNS):
        columns = outcome.y_score[:, start : start + _AUC_CHUNK_COLUMNS].T.copy()
        for label, y_score in enumerate(columns, start):
            y_true = (
                outcome.y_true[:, 0] == label if outcome.head.is_exclusive else outcome.y_true[:, label] > 0
            )
            areas.append(
                _count_area(y_true, y_score) if is_unweighted else _sum_area(y_true, y_score, weights)
            )
    return np.nansum(areas, axis=0) / np.isfinite(areas).sum(axis=0)


def _count_area(y_true: np.ndarray, y_score: np.ndarray) -> np.ndarray:
    """The Mann-Whitney statistic. It needs no argsort, which is several times slower than a sort."""
    positives, negatives = y_score[y_true], np.sort(y_score[~y_true])
    ranks = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return ranks.sum() / np.float64(2 * len(positives) * len(negatives))


def _sum_area(y_true: np.ndarray, y_score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = y_score.argsort()
    tie_starts = np.flatnonzero(np.diff(y_score[order], prepend=-np.inf))
    positives = np.add.reduceat((weights * y_true)[..., order], tie_starts, axis=-1)
    negatives = np.add.reduceat((weights * ~y_true)[..., order], tie_starts, axis=-1)
    negatives_below = negatives.cumsum(axis=-1) - negatives / 2
    return (positives * negatives_below).sum(axis=-1) / (positives.sum(axis=-1) * negatives.sum(axis=-1))


METRICS = {
    "mae": Metric(_compute_mae),
    "rmse": Metric(lambda outcome, weights: np.sqrt(_compute_mse(outcome, weights))),
    "mse": Metric(_compute_mse),
    "r2": Metric(_compute_r2, maximize=True),
    "log_loss": Metric(_compute_log_loss),
    "accuracy": Metric(_compute_accuracy, maximize=True, uses_threshold=True),
    "precision": Metric(partial(_compute_macro_average, "precision"), maximize=True, uses_threshold=True),
    "recall": Metric(partial(_compute_macro_average, "recall"), maximize=True, uses_threshold=True),
    "f1": Metric(partial(_compute_macro_average, "f1"), maximize=True, uses_threshold=True),
    "auc": Metric(_compute_auc, maximize=True),
}
