"""Decides which padded networks a stacked worker compiles, and how many slots each gets. It runs nothing."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from paretune.networks.mlp import SharedBottomMLP
from paretune.networks.padded_mlp import PaddedMLP, make_padded_network

Group = Sequence[SharedBottomMLP]

_INITIAL_NETWORK_COUNT = 3
_MAX_NETWORK_COUNT = 12  # for a space so wide that fewer would exceed `_MAX_PADDING`
_MAX_PADDING = 2.4  # padded over real multiplications; the margin up to 3 is for idle slots
_MAX_RECENT_PADDING = 2.5
_RECENT_JOB_COUNT = 16
_MAX_THRESHOLDS = 6
_MAX_STEP_SECONDS = 1e-3  # of arithmetic; a step's fixed cost is small beside it, so more slots gain nothing
_MAX_TRIAL_FRACTION = 0.1  # of the time left, for the longest trial's steps

_SIZE_MEASURES: tuple[Callable[[SharedBottomMLP], float], ...] = (
    lambda network: network.multiplication_count,
    lambda network: network.features.dense,
    lambda network: len(network.trunk),
    lambda network: max((layer.width for layer in network.trunk), default=0),
    lambda network: max(map(len, network.branches)),
    lambda network: max((layer.width for layers in network.branches for layer in layers), default=0),
)


class StackPlanner:
    """Partitions a sample of the search space by size, with one padded network for each part.

    A sampler concentrates on a small region, which those may fit badly. So one more is held back, and is
    fitted to the recent jobs when their padding has become excessive.
    """

    def __init__(self, sample: Group) -> None:
        groups = [sample] if sample else []
        while groups and len(groups) < _MAX_NETWORK_COUNT:
            padding = sum(map(_get_padded_cost, groups)) / _get_unpadded_cost(sample)
            if len(groups) >= _INITIAL_NETWORK_COUNT and padding <= _MAX_PADDING:
                break
            saving, group, parts = max(map(_find_best_split, groups), key=lambda split: split[0])
            if saving <= 0:
                break
            groups = [other for other in groups if other is not group] + parts
        # Each padded network, with the fraction of the trials that it is expected to get.
        self.fractions = {make_padded_network(group): len(group) / len(sample) for group in groups}
        self._max_count = max(len(groups), _INITIAL_NETWORK_COUNT) + 1
        self._recent: deque[SharedBottomMLP] = deque(maxlen=_RECENT_JOB_COUNT)

    def find_containing(self, folds: Group) -> list[PaddedMLP]:
        """Returns the padded networks that contain all of a job's `folds`, the cheapest first."""
        networks = [padded for padded in self.fractions if all(map(padded.contains, folds))]
        return sorted(networks, key=lambda padded: padded.multiplication_count)

    def assign(self, folds: Group) -> PaddedMLP:
        if not self.find_containing(folds):
            self.fractions[make_padded_network(folds)] = 0.0
        self._recent.append(max(folds, key=lambda network: network.features.dense))
        if len(self.fractions) < self._max_count and len(self._recent) == _RECENT_JOB_COUNT:
            self._adapt()
        return self.find_containing(folds)[0]

    def _adapt(self) -> None:
        costs = [self.find_containing([network])[0].multiplication_count for network in self._recent]
        if sum(costs) <= _MAX_RECENT_PADDING * _get_unpadded_cost(self._recent):
            return

        def get_saving(padded: PaddedMLP) -> float:
            pairs = zip(self._recent, costs, strict=True)
            return sum(
                max(cost - padded.multiplication_count, 0)
                for member, cost in pairs
                if padded.contains(member)
            )

        recent = list(self._recent)
        groups = [recent, *(part for parts in _iterate_splits(recent) for part in parts if len(part) > 2)]
        best = max(map(make_padded_network, groups), key=get_saving)
        if get_saving(best) > 0.2 * sum(costs):
            self.fractions[best] = sum(map(best.contains, recent)) / len(recent)


def choose_slot_count(
    *, member_step_seconds: float, step_count: int, fold_count: int, job_count: float, seconds_left: float
) -> int:
    """Returns slots for up to `job_count` jobs, but so few that a trial of `step_count` steps ends in time.

    The count is 1 or a multiple of `fold_count`, so that a job's folds advance together.
    """
    step_seconds = min(_MAX_STEP_SECONDS, _MAX_TRIAL_FRACTION * seconds_left / step_count)
    max_job_count = math.floor(max(step_seconds, 0) / member_step_seconds / fold_count)
    return min(max_job_count, max(round(job_count), 1)) * fold_count or 1


def _get_unpadded_cost(group: Group) -> float:
    return sum(network.multiplication_count for network in group)


def _get_padded_cost(group: Group) -> float:
    return len(group) * make_padded_network(group).multiplication_count


def _iterate_splits(group: Group) -> Iterator[list[Group]]:
    for measure in _SIZE_MEASURES:
        sizes = [measure(network) for network in group]
        thresholds = [size for size, _ in pairwise(sorted(set(sizes)))]
        for threshold in thresholds[:: len(thresholds) // _MAX_THRESHOLDS + 1]:
            yield [
                [
                    network
                    for network, size in zip(group, sizes, strict=True)
                    if (size > threshold) == is_large
                ]
                for is_large in (False, True)
            ]


def _find_best_split(group: Group) -> tuple[float, Group, list[Group]]:
    """Returns the saving, `group` and its two parts.

    Costs are logarithmic, so that the small networks that a sampler prefers count as much as the large ones.
    """

    def get_cost(parts: list[Group]) -> float:
        return sum(len(part) * math.log(make_padded_network(part).multiplication_count) for part in parts)

    parts = min(_iterate_splits(group), key=get_cost, default=[group])
    return get_cost([group]) - get_cost(parts), group, parts
