"""Dominance and hypervolume over errors of shape (points, objectives)."""

import moocore
import numpy as np

from paretune.pareto.objective import scalarize

_MAX_EXACT_VOLUME_OBJECTIVES = 5
_MAX_MOOCORE_OBJECTIVES = 31
_VOLUME_SAMPLE_COUNT = 8192
_UNION_SAMPLE_COUNT = 1024


def get_pareto_ranks(errors: np.ndarray) -> np.ndarray:
    """0 for the non-dominated points, 1 for those that only they dominate, and so on."""
    if errors.shape[1] == 1:
        return np.unique(errors[:, 0], return_inverse=True)[1]
    return moocore.pareto_rank(np.minimum(errors, np.finfo(float).max)) if len(errors) else np.zeros(0, int)


def sort_by_rank(errors: np.ndarray, priorities: np.ndarray) -> np.ndarray:
    """All points, best first: by rank, then by scalarized error."""
    return np.lexsort((scalarize(errors, priorities), get_pareto_ranks(errors)))


def select_diverse_front(errors: np.ndarray, priorities: np.ndarray, size: int) -> list[int]:
    """The non-dominated points, in order of importance, cut to `size` but never without an objective's best.

    The lowest scalarized error is first, then each objective's best, then the farthest from those selected.
    """
    order = sort_by_rank(errors, priorities)
    front = order[: np.count_nonzero(get_pareto_ranks(errors) == 0)]
    if not len(front):
        return []
    points = np.minimum(errors[front], np.finfo(float).max)
    selected = list(dict.fromkeys([0, *points.argmin(axis=0).tolist()]))
    points = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-300)
    distance = np.min([np.linalg.norm(points - points[index], axis=1) for index in selected], axis=0)
    while len(selected) < min(size, len(front)):
        distance[selected] = -1
        selected.append(int(distance.argmax()))
        distance = np.minimum(distance, np.linalg.norm(points - points[selected[-1]], axis=1))
    return front[selected].tolist()


def compute_hypervolume(errors: np.ndarray) -> float:
    """The fraction of the box between the ideal (0) and the dummy predictor (1) that the points dominate.

    Exact for a few objectives. For more it is a deterministic approximation.
    """
    points = errors[(errors < 1).all(axis=1)]
    reference = np.ones(errors.shape[1])
    if not len(points):
        return 0.0
    if errors.shape[1] == 1:
        return float(1 - points.min())
    if errors.shape[1] <= _MAX_EXACT_VOLUME_OBJECTIVES:
        return float(moocore.hypervolume(points, ref=reference))
    if errors.shape[1] <= _MAX_MOOCORE_OBJECTIVES:
        return float(moocore.hv_approx(points, ref=reference, nsamples=_VOLUME_SAMPLE_COUNT))
    return _estimate_union_volume(points)


def _estimate_union_volume(points: np.ndarray) -> float:
    """Karp and Luby's estimate. It samples inside the points' boxes, so a tiny volume does not read as 0."""
    rng = np.random.default_rng(0)
    volumes = (1 - points).prod(axis=1)
    if not volumes.sum():
        return 0.0
    corners = points[rng.choice(len(points), _UNION_SAMPLE_COUNT, p=volumes / volumes.sum())]
    samples = rng.uniform(corners, 1)
    cover_counts = sum((samples >= point).all(axis=1) for point in points)
    return float(volumes.sum() * np.mean(1 / cover_counts))
