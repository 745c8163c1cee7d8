"""A training job in progress: where it must stop next, and its scores over all folds."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from paretune.metrics.scoring import Predictions, Scorer
from paretune.pareto.objective import Metrics
from paretune.training.checkpoint import Checkpoint, LearningCurves, Weights
from paretune.training.device import get_device_name
from paretune.training.factory import FoldBinding
from paretune.training.jobs import FoldJob, TrainingJob, TrainingResult

_MIN_PATIENCE = 20  # validations without a new best score
_RECHECK_INTERVAL = 10
_MAX_TRAINING_LOSS_RATIO = 0.9


def find_next_plateau_check(scores: np.ndarray, training_losses: np.ndarray) -> int | None:
    """Returns the validation count at which to ask again, or None if training has stopped helping.

    It has if the best score is older than `_MIN_PATIENCE` validations and than half of the training so far,
    while the training loss has gone on falling. Where that is flat too, the learning rate is what limits the
    network, and a decaying schedule will still improve it.
    """
    best_index = int(np.nan_to_num(scores, nan=np.inf).argmin())
    stale_count = best_index + 1 + max(_MIN_PATIENCE, best_index + 1)
    if len(scores) < stale_count:
        return stale_count
    if (
        training_losses[-3:].mean()
        < _MAX_TRAINING_LOSS_RATIO * training_losses[best_index : best_index + 3].mean()
    ):
        return None
    return len(scores) + _RECHECK_INTERVAL


class RunningJob:
    def __init__(
        self,
        job: TrainingJob,
        bindings: Sequence[FoldBinding],
        scorer: Scorer,
        measure_latency: Callable[[FoldJob, Weights], float] | None,
        *,
        stops_on_plateau: bool,
    ) -> None:
        self.bindings = bindings
        self.is_isolated = False  # set after an error in a call that it shared, to find whose error that was
        self._job, self._scorer, self._measure_latency = job, scorer, measure_latency
        self._folds = [binding.fold for binding in bindings]
        self._fold_job = job.fold_jobs[0]
        self._last_epoch = job.last_epoch or self._fold_job.epochs
        self._rung_index = 0
        self._plateau_check_epoch = (
            (_MIN_PATIENCE + _RECHECK_INTERVAL) * self._fold_job.validation_stride
            if stops_on_plateau
            else None
        )
        self._has_plateaued = False
        self._latency_ms: float | None = None

    @property
    def epoch(self) -> float:
        return min(fold.epoch for fold in self._folds)

    @property
    def next_stop_epoch(self) -> int:
        rung_epochs = self._job.rung_epochs[self._rung_index :]
        return min(self._last_epoch, self._plateau_check_epoch or self._last_epoch, *rung_epochs)

    def count_steps_left(self, binding: FoldBinding) -> int:
        return binding.fold.count_steps_until(self._last_epoch)

    def poll(self) -> TrainingResult | None:
        """Returns a result if the job has ended or has reached a rung."""
        if self._plateau_check_epoch is not None and self.epoch >= self._plateau_check_epoch:
            curves, scores = self._get_mean_curves()
            with np.errstate(all="ignore"):
                training_losses = np.exp(np.log(curves.values[:, 0]).mean(axis=1))
            next_check = find_next_plateau_check(scores, training_losses)
            self._has_plateaued = next_check is None
            self._plateau_check_epoch = next_check and next_check * self._fold_job.validation_stride
        if (
            self._has_plateaued
            or self.epoch >= self._last_epoch
            or any(fold.has_diverged for fold in self._folds)
        ):
            return self.make_result(is_final=True)
        if self.epoch >= (*self._job.rung_epochs, math.inf)[self._rung_index]:
            result = self.make_result(is_final=False)
            self._rung_index += 1
            return result
        return None

    def make_result(self, *, is_final: bool) -> TrainingResult:
        self._validate_folds()
        first = self._folds[0]
        curves, scores = self._get_mean_curves()
        predictions = Predictions.concatenate([fold.predict_validation_rows() for fold in self._folds])
        weights = first.get_best_weights() if is_final or self._measure_latency else {}
        arrays = (curves.values[:, ::2], *predictions.by_head.values(), *weights.values())
        has_diverged = any(fold.has_diverged or not fold.has_best_epoch for fold in self._folds) or not all(
            np.isfinite(values).all() for values in arrays
        )
        weights |= first.fold_data.to_arrays() if weights else {}
        metrics = Metrics(parameters=first.network.parameter_count)
        if not has_diverged and len(predictions.rows):
            metrics = self._compute_metrics(predictions, weights)
        return TrainingResult(
            self._get_final_state(has_diverged) if is_final else "running",
            metrics,
            curves,
            epoch_count=self.epoch,
            best_epoch=math.ceil(curves.epochs[np.nan_to_num(scores, nan=np.inf).argmin()]),
            seconds=sum(fold.seconds for fold in self._folds),
            device=get_device_name(first.state.best.weights),
            rung_index=None if is_final else self._rung_index,
            checkpoint=Checkpoint(weights, predictions, curves) if is_final else None,
            fold_weights=tuple(fold.get_best_weights() | fold.fold_data.to_arrays() for fold in self._folds)
            if is_final and self._job.returns_fold_weights
            else (),
        )

    def _get_final_state(self, has_diverged: bool) -> Literal["complete", "stopped", "diverged"]:
        if has_diverged:
            return "diverged"
        return "complete" if self._has_plateaued or self.epoch >= self._fold_job.epochs else "stopped"

    def _validate_folds(self) -> None:
        """Validates the folds that were interrupted between two validations."""
        while pending := [binding for binding in self.bindings if not binding.fold.is_validated]:
            trainer = pending[0].trainer
            members = trainer.select_members([other.fold for other in pending if other.trainer is trainer])
            if not trainer.function.is_compiled:
                trainer.compile(members[0])
            trainer.validate(members)

    def _get_mean_curves(self) -> tuple[LearningCurves, np.ndarray]:
        """Averages the curves and the scores over the folds, for the validations that all have had."""
        curves, scores = zip(*(fold.get_curves() for fold in self._folds), strict=True)
        count = min(map(len, scores))
        with np.errstate(all="ignore"):
            values = np.mean([fold_curves.values[:count] for fold_curves in curves], axis=0)
            mean_scores = np.mean([fold_scores[:count] for fold_scores in scores], axis=0)
        return LearningCurves(curves[0].epochs[:count], values), mean_scores

    def _compute_metrics(self, predictions: Predictions, weights: Weights) -> Metrics:
        job = self._fold_job
        # A trial's latency is known from the search, and a refit's from the networks that it replaces.
        is_new = not job.stop_epoch or (job.soft_targets and job.split.stage != "refit")
        if self._measure_latency and self._latency_ms is None and is_new:
            self._latency_ms = self._measure_latency(self._fold_job, weights)
        thresholds = self._scorer.tune_thresholds(predictions)
        return Metrics(
            parameters=self._folds[0].network.parameter_count,
            latency_ms=self._latency_ms,
            validation=self._scorer.compute_scores(predictions, thresholds),
            thresholds=thresholds,
        )
