"""Assignment of rows to training, validation and test. A group of rows always stays in one part."""

from dataclasses import dataclass

import numpy as np

from paretune.config.data import DataConfig
from paretune.data.stratification import RareClasses

TRAINING_PART, TEST_PART = -1, -2  # any other part number is the fold in which a row validates
_DEFAULT_FOLD_COUNT = 5
_MAX_GROUPS_FOR_FOLDS = 3000
_MAX_VALIDATION_ROWS = 20_000


@dataclass(frozen=True)
class Grouping:
    """Each array has one entry for each row."""

    groups: np.ndarray  # numbered from 0
    strata: np.ndarray
    rare_classes: RareClasses
    times: np.ndarray | None = None  # for an ordered split


def split_test(
    grouping: Grouping, is_candidate: np.ndarray, data: DataConfig, rng: np.random.Generator
) -> np.ndarray:
    """True for the test rows, which are `data.test` of the candidates."""
    is_test = is_candidate & (_compute_positions(grouping, is_candidate, rng) < data.test)
    if data.is_ordered:
        return is_test
    return grouping.rare_classes.limit_test_groups(
        is_test, grouping.groups, data.folds or _DEFAULT_FOLD_COUNT
    )


def resolve_validation(data: DataConfig, groups: np.ndarray, has_finals: bool) -> DataConfig:
    """Fills in `folds` or `validation`, given the `groups` of the non-test rows."""
    if data.validation or data.folds:
        return data
    group_count = int(np.count_nonzero(np.bincount(groups)))
    if has_finals and not data.is_ordered and group_count <= _MAX_GROUPS_FOR_FOLDS:
        return data.model_copy(update={"folds": max(2, min(_DEFAULT_FOLD_COUNT, group_count))})
    return data.model_copy(update={"validation": round(min(0.2, _MAX_VALIDATION_ROWS / len(groups)), 4)})


def split_folds(
    grouping: Grouping, is_test: np.ndarray, data: DataConfig, rng: np.random.Generator
) -> np.ndarray:
    """Shape (2, rows): each row's part in the search, and in the re-evaluation."""
    positions = _compute_positions(grouping, ~is_test, rng)
    if data.folds:
        parts = np.stack([positions, _compute_positions(grouping, ~is_test, rng)]) * data.folds
    else:
        # Re-evaluation validates on other rows than the search did, unless it must use the latest rows.
        second_positions = positions if data.is_ordered else 1 - positions
        parts = np.where(np.stack([positions, second_positions]) < (data.validation or 0), 0, TRAINING_PART)
    parts = np.where(is_test, TEST_PART, parts).astype(np.int8)
    if not data.is_ordered:
        receivers = list(range(data.folds)) if data.folds else [TRAINING_PART, 0]
        for stage_parts in parts:
            grouping.rare_classes.distribute(stage_parts, grouping.groups, receivers)
    return parts


def _compute_positions(grouping: Grouping, is_included: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Orders the included groups from 0 to 1, so that any interval is a representative part to hold out."""
    _, first_rows, group_indexes = np.unique(
        grouping.groups[is_included], return_index=True, return_inverse=True
    )
    if grouping.times is None:
        keys = _draw_stratified_keys(grouping.strata[is_included][first_rows], rng)
    else:
        keys = np.full(len(first_rows), -np.inf)
        np.maximum.at(keys, group_indexes, -grouping.times[is_included].astype(float))
    _, ranks, sizes = np.unique(keys[group_indexes], return_inverse=True, return_counts=True)
    positions = np.zeros(len(is_included))
    positions[is_included] = ((sizes.cumsum() - sizes / 2) / sizes.sum())[ranks]
    return positions


def _draw_stratified_keys(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    order = np.lexsort((rng.random(len(strata)), strata))
    _, starts, counts = np.unique(strata[order], return_index=True, return_counts=True)
    ranks, sizes = np.arange(len(strata)) - starts.repeat(counts), counts.repeat(counts)
    keys = np.empty(len(strata))
    jitter = rng.random(len(strata))
    # A stratum of one goes to the middle, which is the last to be held out.
    keys[order] = np.where(sizes == 1, 0.5 + jitter / 1e6, ranks / sizes + jitter / sizes)
    return keys
