"""Strata for a random split, and the distribution of rare classes over its parts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from paretune.data.heads import Head

_MAX_RARE_GROUPS = 100  # a class in more groups reaches every part by chance
_MIN_ROWS_PER_STRATUM = 20


@dataclass(frozen=True)
class RareClasses:
    groups_by_class: list[
        np.ndarray
    ]  # for each rare class of any head, the groups that have it; rarest first

    @classmethod
    def from_targets(
        cls, heads: Sequence[Head], targets: Mapping[str, np.ndarray], groups: np.ndarray
    ) -> Self:
        all_groups = (
            pd.unique(groups[rows])
            for head in heads
            for rows in _iterate_class_rows(head, targets[head.name])
        )
        return cls(
            sorted(
                (class_groups for class_groups in all_groups if 0 < len(class_groups) <= _MAX_RARE_GROUPS),
                key=len,
            )
        )

    def refine_strata(self, strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Gives each group that has a rare class the stratum of its rarest one."""
        group_strata, first_stratum = np.full(groups.max() + 1, -1), strata.max() + 1
        for index, class_groups in reversed(list(enumerate(self.groups_by_class))):
            if len(class_groups) <= len(group_strata) / 2:
                group_strata[class_groups] = first_stratum + index
        return np.where(group_strata[groups] >= 0, group_strata[groups], strata)

    def limit_test_groups(self, is_test: np.ndarray, groups: np.ndarray, part_count: int) -> np.ndarray:
        """Returns `is_test` without the groups that a class needs to fill `part_count` parts. Each keeps one."""
        is_test_group = np.zeros(groups.max() + 1, bool)
        is_test_group[groups[is_test]] = True
        for class_groups in self.groups_by_class:
            tested = class_groups[is_test_group[class_groups]]
            if len(class_groups) > part_count:
                is_test_group[tested[len(class_groups) - part_count :]] = False
        return is_test & is_test_group[groups]

    def distribute(self, parts: np.ndarray, groups: np.ndarray, target_parts: Sequence[int]) -> None:
        """Moves groups between the `target_parts` in `parts`, in place, until each has every class that it can.

        A move never takes the last group of any class from a part.
        """
        group_parts = np.zeros(groups.max() + 1, parts.dtype)
        group_parts[groups] = parts
        counts = [Counter(group_parts[class_groups].tolist()) for class_groups in self.groups_by_class]
        classes_by_group = defaultdict(list)
        for index, class_groups in enumerate(self.groups_by_class):
            for group in class_groups.tolist():
                classes_by_group[group].append(index)
        for class_groups, class_counts in zip(self.groups_by_class, counts, strict=True):
            for target_part in (part for part in target_parts if not class_counts[part]):
                for group in class_groups.tolist():
                    source_part, classes = int(group_parts[group]), classes_by_group[group]
                    if source_part in target_parts and all(
                        counts[index][source_part] > 1 for index in classes
                    ):
                        group_parts[group] = target_part
                        for index in classes:
                            counts[index].update({source_part: -1, target_part: 1})
                        break
        is_movable = np.isin(parts, target_parts) & np.isin(group_parts[groups], target_parts)
        parts[is_movable] = group_parts[groups][is_movable]


def compute_strata(heads: Sequence[Head], targets: Mapping[str, np.ndarray], row_count: int) -> np.ndarray:
    """The combinations of the single-label heads' classes, as long as they stay few."""
    strata = np.zeros(row_count, int)
    for index, head in enumerate(head for head in heads if head.is_stratified):
        refined = pd.factorize(strata * (row_count + 1) + pd.factorize(targets[head.name][:, 0])[0] + 1)[0]
        if index == 0 or refined.max() < row_count / _MIN_ROWS_PER_STRATUM:
            strata = refined
    return strata


def _iterate_class_rows(head: Head, targets: np.ndarray) -> Iterator[np.ndarray]:
    if head.is_stratified:
        yield from pd.Series(targets[:, 0]).groupby(targets[:, 0]).indices.values()
    elif head.is_multilabel:
        yield from (np.flatnonzero(column == 1) for column in targets.T)
