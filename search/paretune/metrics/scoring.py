"""Scores, bootstrap resamples, thresholds and the dummy predictor for one dataset."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from cachetools import LRUCache

from paretune.config.constraint import COSTS, Constraint
from paretune.config.schema import Config
from paretune.config.validation import is_code_reference
from paretune.data.dataset import Dataset, Split
from paretune.data.heads import Head
from paretune.errors import InputError
from paretune.metrics.functions import METRICS, Outcome
from paretune.metrics.predictions import Predictions, take_rows
from paretune.metrics.probabilities import DEFAULT_THRESHOLD, compute_calibration, tune_threshold
from paretune.pareto.objective import Objective
from paretune.user_code import UserCode

_MIN_RESAMPLES, _MAX_RESAMPLES = 20, 200
_MAX_RESAMPLED_CELLS = 10_000_000
_MAX_RESAMPLED_SCORES = 20_000_000  # rows times heads times resamples
_MAX_DUMMY_CELLS = 1_000_000  # on which a custom objective selects its constant


@dataclass(frozen=True)
class CustomObjective:
    function: Callable[[np.ndarray, np.ndarray], float]  # of `y_true` and `y_score`, both (rows, units)
    maximize: bool = False

    def compute(self, outcome: Outcome, counts: np.ndarray | None = None) -> np.ndarray:
        """Returns one score, or one for each row of `counts`: how often a resample holds each row."""
        y_true, y_score = outcome.head.expand_targets(outcome.y_true), outcome.y_score.astype(float)
        if counts is None:
            return np.array(self.function(y_true, y_score), dtype=float)
        resamples = (np.repeat(np.arange(len(y_true)), row_counts) for row_counts in counts)
        scores = [self.function(y_true[rows], y_score[rows]) if len(rows) else np.nan for rows in resamples]
        return np.array(scores, dtype=float)


class Scorer:
    """Scores are keyed "HEAD/METRIC". `thresholds` and `custom_objectives` are keyed by head."""

    def __init__(
        self,
        dataset: Dataset,
        constraints: Sequence[Constraint],
        custom_objectives: Mapping[str, CustomObjective],
    ) -> None:
        self.dataset = dataset
        self._constraints = constraints
        self._custom_objectives = custom_objectives
        self._resample_counts: LRUCache[bytes, np.ndarray] = LRUCache(2)  # for validation and test rows

    @classmethod
    def from_config(cls, dataset: Dataset, config: Config, code: UserCode) -> Self:
        custom_objectives = {
            name: CustomObjective(code.load_function(str(head.objective)), head.direction == "maximize")
            for name, head in config.heads.items()
            if is_code_reference(head.objective)
        }
        return cls(dataset, [Constraint.parse(text) for text in config.search.limits], custom_objectives)

    def compute_scores(
        self, predictions: Predictions, thresholds: Mapping[str, float], *, every_metric: bool = True
    ) -> dict[str, float]:
        """Returns each head's metrics, or only its objective. An undefined score is omitted."""
        scores = {}
        for head in self.dataset.heads:
            outcome, is_labeled = self.get_outcome(
                head, predictions, thresholds.get(head.name, DEFAULT_THRESHOLD)
            )
            for metric in head.column.metrics if every_metric else [head.column.objective]:
                score = self._compute_metric(metric, outcome, predictions, is_labeled)
                if np.isfinite(score):
                    scores[f"{head.name}/{metric}"] = float(score)
        return scores

    def compute_score(self, head: Head, metric: str, predictions: Predictions) -> float:
        """Returns one metric at the default threshold, or NaN if it is undefined."""
        outcome, is_labeled = self.get_outcome(head, predictions)
        return float(self._compute_metric(metric, outcome, predictions, is_labeled))

    def bootstrap_scores(
        self, predictions: Predictions, thresholds: Mapping[str, float]
    ) -> dict[str, np.ndarray]:
        """Returns each head's objective on resamples of the groups. Equal rows get equal resamples."""
        cache_key = predictions.rows.tobytes()
        if cache_key not in self._resample_counts:
            max_count = _MAX_RESAMPLED_SCORES // (len(predictions.rows) * len(self.dataset.heads))
            max_count = int(np.clip(max_count, 2 * _MIN_RESAMPLES, _MAX_RESAMPLES))
            counts = _draw_resamples(self.dataset.groups[predictions.rows], max_count)
            self._resample_counts[cache_key] = np.ascontiguousarray(counts)
        all_counts = self._resample_counts[cache_key]
        all_weights = all_counts * self.dataset.weights[predictions.rows]  # for the heads that lack no label
        scores = {}
        for head in self.dataset.heads:
            outcome, is_labeled = self.get_outcome(
                head, predictions, thresholds.get(head.name, DEFAULT_THRESHOLD)
            )
            if is_labeled.any():
                metric = head.column.objective
                resamples = (
                    (all_counts, all_weights) if is_labeled.all() else (all_counts[:, is_labeled], None)
                )
                key = f"{head.name}/{metric}"
                scores[key] = self._compute_metric(metric, outcome, predictions, is_labeled, *resamples)
        return scores

    def bootstrap_errors(
        self, head: Head, variants: Sequence[Predictions], threshold: float, resample_count: int
    ) -> np.ndarray:
        """Returns (variants, 1 + resamples): the head's objective on the shared rows, then on resamples.

        A maximized objective is negated, and an undefined one is NaN.
        """
        rows, metric = variants[0].rows, head.column.objective
        counts = np.vstack(
            [np.ones(len(rows), int), _draw_resamples(self.dataset.groups[rows], resample_count)]
        )
        errors = np.full((len(variants), len(counts)), np.nan)
        for index, predictions in enumerate(variants):
            outcome, is_labeled = self.get_outcome(head, predictions, threshold)
            with suppress(ValueError):  # as a custom objective raises it when a small sample lacks a label
                errors[index] = self._compute_metric(
                    metric, outcome, predictions, is_labeled, counts[:, is_labeled]
                )
        maximize = (METRICS.get(metric) or self._custom_objectives[head.name]).maximize
        return -errors if maximize else errors

    def tune_thresholds(self, predictions: Predictions) -> dict[str, float]:
        thresholds = {}
        for head in self.dataset.heads:
            if head.tunes_threshold:
                outcome, is_labeled = self.get_outcome(head, predictions)
                weights = self.dataset.weights[predictions.rows[is_labeled]]
                thresholds[head.name] = tune_threshold(outcome, weights, self._constraints)
        return thresholds

    def diagnose(
        self, head: Head, held_out: Predictions, training: Predictions, thresholds: Mapping[str, float]
    ) -> dict[str, Any]:
        """Returns the head's entries in `storage.records.Diagnostics`, by field."""
        threshold = thresholds.get(head.name, DEFAULT_THRESHOLD)
        outcomes = [self.get_outcome(head, predictions, threshold)[0] for predictions in (held_out, training)]
        fields = head.diagnose(*((outcome.y_true, outcome.y_pred) for outcome in outcomes))
        return fields | ({"calibration": compute_calibration(outcomes[0])} if head.column.labels else {})

    def get_outcome(
        self, head: Head, predictions: Predictions, threshold: float = DEFAULT_THRESHOLD
    ) -> tuple[Outcome, np.ndarray]:
        """Returns the outcome on the labeled rows of `predictions`, and the mask of those rows."""
        is_labeled = self.dataset.get_label_mask(head, predictions.rows)
        y_true, y_score = (
            self.dataset.targets[head.name][predictions.rows[is_labeled]],
            predictions.by_head[head.name],
        )
        y_score = y_score if is_labeled.all() else take_rows(y_score, is_labeled)
        return Outcome(head, y_true, y_score, threshold), is_labeled

    def predict_dummy(self, split: Split, rows: np.ndarray) -> Predictions:
        """Predicts, for each metric, the constant that is best on the training rows of `split`."""
        training_rows = self.dataset.get_training_rows(split)
        predictions = Predictions(rows, {})
        for head in self.dataset.heads:
            y_true, weights = self.dataset.take_targets(head, training_rows)
            constants, shape = head.fit_constants(y_true, weights), (len(rows), head.units)
            if head.name in self._custom_objectives:
                constants[head.column.objective] = self._select_constant(head, y_true, weights)
            default = constants[head.metrics[0]]
            predictions.by_head[head.name] = np.broadcast_to(default, shape)
            for metric, constant in constants.items():
                if metric not in head.metrics or constant is not default:
                    predictions.by_metric[f"{head.name}/{metric}"] = np.broadcast_to(constant, shape)
        return predictions

    def predict_dummy_out_of_fold(self, splits: Sequence[Split]) -> Predictions:
        return Predictions.concatenate(
            [self.predict_dummy(split, self.dataset.get_validation_rows(split)) for split in splits]
        )

    def _select_constant(self, head: Head, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
        objective, candidates = (
            self._custom_objectives[head.name],
            head.get_constant_candidates(y_true, weights),
        )
        y_true = y_true[:: len(y_true) * head.units // _MAX_DUMMY_CELLS + 1]
        outcomes = (Outcome(head, y_true, np.broadcast_to(c, (len(y_true), head.units))) for c in candidates)
        with np.errstate(all="ignore"):
            scores = np.array([objective.compute(outcome) for outcome in outcomes])
        errors = np.where(np.isfinite(scores), -scores if objective.maximize else scores, np.inf)
        return candidates[errors.argmin()]

    def _compute_metric(
        self,
        metric: str,
        outcome: Outcome,
        predictions: Predictions,
        is_labeled: np.ndarray,
        resample_counts: np.ndarray | None = None,
        resample_weights: np.ndarray | None = None,  # the counts times the row weights, if they are known
    ) -> np.ndarray:
        if not is_labeled.any():
            return np.array(np.nan)
        if (y_score := predictions.by_metric.get(f"{outcome.head.name}/{metric}")) is not None:
            outcome = replace(outcome, y_score=take_rows(y_score, is_labeled))
        with np.errstate(all="ignore"):
            if metric not in METRICS:
                return self._custom_objectives[outcome.head.name].compute(outcome, resample_counts)
            if resample_weights is not None:
                return METRICS[metric].compute(outcome, resample_weights)
            weights = self.dataset.weights[predictions.rows[is_labeled]]
            return METRICS[metric].compute(
                outcome, weights if resample_counts is None else resample_counts * weights
            )


def compute_standard_error(resampled_scores: np.ndarray) -> float | None:
    finite = resampled_scores[np.isfinite(resampled_scores)]
    return float(finite.std(ddof=1)) if len(finite) > 1 else None


def _draw_resamples(groups: np.ndarray, max_count: int = _MAX_RESAMPLES) -> np.ndarray:
    """Returns (resamples, rows): how often each row's group is drawn."""
    unique_groups, indexes = np.unique(groups, return_inverse=True)
    group_count = len(unique_groups)
    resample_count = int(np.clip(_MAX_RESAMPLED_CELLS // len(groups), _MIN_RESAMPLES, max_count))
    draws = np.random.default_rng(0).integers(group_count, size=(resample_count, group_count))
    return np.stack([np.bincount(draw, minlength=group_count).astype(np.int16) for draw in draws])[:, indexes]


def make_objectives(config: Config, dataset: Dataset, code: UserCode) -> list[Objective]:
    """Returns one objective for each head, then the costs. Also checks the keys of `search.limits`."""
    keys = [*COSTS, *(f"{head.name}/{metric}" for head in dataset.head_columns for metric in head.metrics)]
    for text in config.search.limits:
        Constraint.parse(text, keys)
    scorer = Scorer.from_config(dataset, config, code)
    dummy_predictions = scorer.predict_dummy_out_of_fold(dataset.get_splits("search"))
    dummy_scores = scorer.compute_scores(dummy_predictions, {}, every_metric=False)
    objectives = []
    for head in dataset.head_columns:
        key, metric = f"{head.name}/{head.objective}", METRICS.get(head.objective)
        if key not in dummy_scores:
            raise InputError(
                f"{key} is undefined on the validation rows. Use more rows or another objective."
            )
        objectives.append(
            Objective(
                name=head.name,
                key=key,
                maximize=metric.maximize if metric else config.heads[head.name].direction == "maximize",
                ideal_score=float(metric.maximize) if metric else None,
                dummy_score=dummy_scores[key],
            )
        )
    return objectives + [Objective(name=cost, key=cost) for cost in config.search.costs]
