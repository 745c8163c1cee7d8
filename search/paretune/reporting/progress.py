"""Hypervolume against search time, which shows whether a longer search would help."""

from dataclasses import dataclass

import numpy as np

from paretune.pareto.front import compute_hypervolume, select_diverse_front
from paretune.reporting.metrics import get_score_objectives
from paretune.storage.ranking import get_errors, get_rankable_trials
from paretune.storage.run import Run

_STEP_COUNT = 40
_MAX_LEARNED_ERROR = 0.98  # relative to the dummy predictor's
_MAX_FRONT_SIZE = 100  # With many heads nearly every trial is non-dominated, and each slows the computation.


@dataclass(frozen=True)
class HypervolumeHistory:
    seconds: list[float]
    volumes: list[float]
    # The fraction by which the second half of the time lowered the error of a single
    # model with the front's hypervolume. None if the first half has no hypervolume.
    late_gain: float | None
    ignored_heads: list[str]  # Those that no trial learns, which would hold the hypervolume at 0.


def compute_progress(run: Run) -> HypervolumeHistory:
    trials = sorted(get_rankable_trials(run.records), key=lambda trial: trial.finished_at)
    if not trials:
        return HypervolumeHistory([], [], None, [])
    objectives = get_score_objectives(run)
    errors = get_errors(trials, objectives)
    if not run.info.heads:
        errors = _scale_script_errors(errors)
    is_learned = errors.min(axis=0) < _MAX_LEARNED_ERROR
    is_used = is_learned | ~is_learned.any()
    errors = errors[:, is_used]
    # The steps are denser at the start, where the curve is steep.
    ends = np.unique(np.ceil(np.linspace(0, 1, _STEP_COUNT + 1)[1:] ** 2 * len(trials)).astype(int))
    volumes = _compute_volumes(np.split(errors, ends[:-1]))
    seconds = [trials[end - 1].finished_at for end in ends] + [max(t.finished_at for t in run.records)]
    volumes.append(volumes[-1])
    ignored_heads = [objective.name for objective, used in zip(objectives, is_used, strict=True) if not used]
    late_gain = _compute_late_gain(seconds, volumes, errors.shape[1])
    return HypervolumeHistory(seconds, volumes, late_gain, ignored_heads)


def _scale_script_errors(errors: np.ndarray) -> np.ndarray:
    """A script has no dummy predictor, so the 90th percentile of `errors` maps to 1 and the best to 1/2."""
    best, reference = errors.min(axis=0), np.quantile(errors, 0.9, axis=0, method="lower")
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num(0.5 + 0.5 * (errors - best) / (reference - best), nan=1, posinf=1)


def _compute_late_gain(seconds: list[float], volumes: list[float], objective_count: int) -> float | None:
    midpoint_volume = max(
        (v for s, v in zip(seconds, volumes, strict=True) if s <= seconds[-1] / 2), default=0
    )
    before, after = (1 - volume ** (1 / objective_count) for volume in (midpoint_volume, volumes[-1]))
    return (before - after) / (before or 1) if midpoint_volume else None


def _compute_volumes(batches: list[np.ndarray]) -> list[float]:
    """The cumulative hypervolume after each batch of errors, of shape (trials, objectives)."""
    front, volumes = batches[0][:0], [0.0]
    for batch in batches:
        points = np.concatenate([front, batch[(batch < 1).all(axis=1)]])
        indexes = select_diverse_front(points, np.ones(points.shape[1]), _MAX_FRONT_SIZE)
        has_new_point = max(indexes, default=-1) >= len(front)
        front = points[indexes]
        volumes.append(max(compute_hypervolume(front) if has_new_point else 0, volumes[-1]))
    return volumes[1:]
