"""Cells that look like typos, such as 6366 in a column that otherwise stays under 44."""

from collections.abc import Mapping

import numpy as np

from paretune.config.schema import Config
from paretune.data.dataset import Dataset
from paretune.data.sources import Columns

OUTLIER_FACTOR = 20
_MIN_VALUE_COUNT = 20
_MAX_NAMED = 5


def mask_target_outliers(table: Columns, name: str, values: np.ndarray, rows: np.ndarray) -> list[str]:
    """Sets the outliers among the non-test `rows` of `values` to NaN, and returns the notes that name them."""
    outliers = rows[_find_outliers(values[rows])]
    inliers = values[np.setdiff1d(rows, outliers, assume_unique=True)]
    hint = "so it counts as a missing label. To keep it, give the head `outliers: keep`."
    notes = [
        f"{_describe_outlier(table, name, row, values[row], inliers)}, {hint}"
        for row in outliers[:_MAX_NAMED]
    ]
    values[outliers] = np.nan
    return notes + _describe_remainder(name, len(outliers))


def find_test_outliers(dataset: Dataset, config: Config) -> dict[str, list[int]]:
    """Returns the rows of `dataset` whose test label is suspect, for each head that has any."""
    outliers, start = {}, dataset.non_test_row_count
    for head in dataset.heads:
        if head.masks_outliers(config.heads[head.name]):
            values = dataset.targets[head.name][:, 0]
            if len(rows := np.flatnonzero(is_far_from(values[start:], values[:start]))):
                outliers[head.name] = (start + rows).tolist()
    return outliers


def describe_test_outliers(table: Columns, dataset: Dataset, outliers: Mapping[str, list[int]]) -> list[str]:
    notes = []
    for name, rows in outliers.items():
        values = dataset.targets[name][:, 0]
        for row in rows[:_MAX_NAMED]:
            inliers = values[: dataset.non_test_row_count]
            cell = _describe_outlier(table, name, dataset.source_rows[row], values[row], inliers)
            notes.append(f"{cell}. It is a test label, so it is scored; correct it if it is a typo.")
        notes += _describe_remainder(name, len(rows))
    return notes


def describe_input_outliers(table: Columns, numbers: Mapping[str, np.ndarray]) -> list[str]:
    """Inputs are only named, since the encodings clip such cells."""
    outliers = [(name, rows) for name, values in numbers.items() if len(rows := _find_outliers(values))]
    return [
        f"{_describe_outlier(table, name, rows[0], numbers[name][rows[0]], np.delete(numbers[name], rows))}. "
        "It is used as it is; correct it if it is a typo."
        for name, rows in outliers[:_MAX_NAMED]
    ]


def is_far_from(values: np.ndarray, reference: np.ndarray, factor: float = OUTLIER_FACTOR) -> np.ndarray:
    """True for `values` that are `factor` times farther from the median of `reference` than any of it."""
    reference = reference[~np.isnan(reference)]
    if len(reference) < _MIN_VALUE_COUNT / 2 or np.ptp(reference) == 0:
        return np.zeros(len(values), bool)
    center = np.median(reference)
    return np.abs(values - center) > factor * np.abs(reference - center).max()


def _find_outliers(values: np.ndarray) -> np.ndarray:
    """Indexes of the very few values that lie many times farther out than the rest. A long tail has no such gap."""
    ordered = np.sort(values[~np.isnan(values)].astype(float))
    if len(ordered) < _MIN_VALUE_COUNT:
        return np.empty(0, int)
    center, tail_size = ordered[len(ordered) // 2], len(ordered) // 400 + 2
    tails = np.concatenate([ordered[:tail_size], ordered[-tail_size:]])
    distances = np.sort(np.abs(tails - center))[::-1][:tail_size]
    gaps = np.flatnonzero((distances[:-1] > OUTLIER_FACTOR * distances[1:]) & (distances[1:] > 0))
    return np.flatnonzero(np.abs(values.astype(float) - center) >= distances[gaps[-1]]) if len(gaps) else gaps


def _describe_outlier(table: Columns, name: str, row: int, value: float, inliers: np.ndarray) -> str:
    return (
        f"{table.describe_cell(int(row), name)}: {value:g} lies far outside the other values "
        f"({np.nanmin(inliers):g} to {np.nanmax(inliers):g})"
    )


def _describe_remainder(name: str, outlier_count: int) -> list[str]:
    remainder = outlier_count - _MAX_NAMED
    return [f"The same applies to {remainder:,} more cells of {name!r}."] if remainder > 0 else []
