"""Multi-objective asynchronous successive halving (Schmucker et al., 2021).

Unlike in the paper, rungs are fractions of each trial's own schedule, because a decaying learning rate
makes scores at equal epochs of unequal schedules incomparable. And loss weights alone never get a trial pruned:
they choose a point on the front, not a better or worse network.
"""

from collections import defaultdict, deque

import numpy as np

from paretune.config.trial_config import TrialConfig
from paretune.pareto.front import get_pareto_ranks, sort_by_rank

_RUNG_FRACTIONS = (0.25, 0.5)
_MIN_PEER_COUNT = 3
_MAX_PEER_COUNT = 200
_MAX_SPARSE_FRONT_OBJECTIVES = 3  # with more, nearly all trials are non-dominated


class ParetoPruner:
    def __init__(self, priorities: np.ndarray) -> None:
        self._priorities = priorities
        # Each entry holds a trial's errors, and its `_get_sweep_key`.
        self._peers: dict[int, deque[tuple[list[float], int]]] = defaultdict(
            lambda: deque(maxlen=_MAX_PEER_COUNT)
        )

    def record(self, rung_index: int, errors: list[float], trial_config: TrialConfig) -> None:
        self._peers[rung_index].append((errors, _get_sweep_key(trial_config)))

    def should_prune(self, rung_index: int, errors: list[float], trial_config: TrialConfig) -> bool:
        """Whether a trial is best on no objective, and in the worse half of those that reached the rung."""
        key = _get_sweep_key(trial_config)
        points = np.array([errors, *(peer for peer, peer_key in self._peers[rung_index] if peer_key != key)])
        if len(points) <= _MIN_PEER_COUNT:
            return False
        # A best score that most peers share, as on a head without error, does not count.
        is_best = (points[0] <= points[1:].min(axis=0)) & (points[0] < np.median(points[1:], axis=0))
        if is_best.any() or (
            len(errors) <= _MAX_SPARSE_FRONT_OBJECTIVES and get_pareto_ranks(points)[0] == 0
        ):
            return False
        priorities = self._priorities.copy()
        priorities[: len(trial_config.loss_weights)] *= trial_config.loss_weights
        return 0 not in sort_by_rank(points, priorities)[: len(points) // 2]


def _get_sweep_key(trial_config: TrialConfig) -> int:
    """Equal for trials that differ only in their loss weights."""
    return hash(trial_config.model_copy(update={"loss_weights": ()}).identity)


def get_rung_epochs(epoch_count: int, validation_stride: int) -> tuple[int, ...]:
    """The rungs, moved to epochs that have a validation. A schedule too short for all of them has none."""
    epochs = tuple(round(epoch_count * f / validation_stride) * validation_stride for f in _RUNG_FRACTIONS)
    return epochs if len({0, *epochs, epoch_count}) == len(epochs) + 2 else ()
