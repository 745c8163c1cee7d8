"""Comparison of a table with the rows of a stored run."""

import numpy as np
import pandas as pd

from paretune.config.schema import Config
from paretune.data.builder import compute_duplicate_ids, read_row_weights
from paretune.data.dataset import Dataset
from paretune.data.heads import Head
from paretune.data.inputs import make_input
from paretune.data.outliers import OUTLIER_FACTOR, is_far_from
from paretune.data.sources import Columns
from paretune.errors import InputError


def compare_with_stored(table: Columns, stored: Dataset, config: Config) -> list[str]:
    """Returns the differences. `config` is the stored run's, and `table` is read with its dialect."""
    rows = stored.source_rows
    if len(table) <= rows.max():
        return [f"the table had {len(rows):,} rows and now has {len(table):,}"]
    readers = {c.name: make_input(c).read_values for c in stored.input_columns}
    heads = {head.name: head for head in stored.heads}
    changes, blocks = [], {}
    for name, expected in (stored.inputs | stored.targets).items():
        if not table.has_column(name):
            changes.append(f"the column {name!r} is gone")
            continue
        try:
            values = (
                _read_targets(table, heads[name], stored, config) if name in heads else readers[name](table)
            )
        except InputError:
            values = None
        if values is None or not _are_equal(values[rows], expected):
            changes.append(f"the column {name!r} has changed")
        else:
            blocks[name] = values
    weights = read_row_weights(table, config.data)
    if not _are_equal(weights[rows], stored.weights):
        changes.append("the column of row weights has changed")
    if (group := config.data.group) and not _has_same_groups(table, group, stored):
        changes.append(f"the column {group!r} has changed")
    if changes:
        return changes
    is_new = np.any([~np.isnan(blocks[name][:, 0]) for name in heads], axis=0) & (weights > 0)
    is_new[rows] = False
    if is_new.any() and len(table.tables) > 1:  # rows that recur in another table were left out
        duplicate_ids = compute_duplicate_ids(list(blocks.values()))
        table_indexes = np.repeat(np.arange(len(table.tables)), [len(part) for part in table.tables])
        is_new &= ~np.isin(duplicate_ids, duplicate_ids[rows]) | _have_same_table(
            duplicate_ids, table_indexes, rows
        )
    return (
        [f"the table had {len(rows):,} rows and now has {len(rows) + is_new.sum():,}"] if is_new.any() else []
    )


def _have_same_table(duplicate_ids: np.ndarray, table_indexes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """True for a row that is identical to one of `rows` in its own table, so that it was not an overlap."""
    keys = duplicate_ids * (table_indexes.max() + 1) + table_indexes
    return np.isin(keys, keys[rows])


def _read_targets(table: Columns, head: Head, stored: Dataset, config: Config) -> np.ndarray | None:
    """The head's targets with the stored run's outliers masked; None if its labels have changed."""
    options = config.heads[head.name]
    labels = set(head.column.labels)
    if labels and set(head.describe_column(head.name, options, table)["labels"]) != labels:
        return None
    targets = head.read_targets(table, options)
    if head.masks_outliers(options):
        expected = stored.targets[head.name][:, 0]
        # The factor is halved because the median was taken before masking, in format 1 over all rows.
        is_masked = is_far_from(targets[:, 0], expected[: stored.non_test_row_count], OUTLIER_FACTOR / 2)
        is_masked[stored.source_rows[~np.isnan(expected)]] = False
        targets[is_masked] = np.nan
    return targets


def _has_same_groups(table: Columns, name: str, stored: Dataset) -> bool:
    """Whether each label of the group column still lies within one stored group."""
    if not table.has_column(name):
        return False
    labels = table.read_unified_labels(name)[stored.source_rows]
    return bool((pd.Series(stored.groups).groupby(labels).nunique() == 1).all())


def _are_equal(values: np.ndarray, expected: np.ndarray) -> bool:
    """Compares in the stored precision: format 1 stored every input as float32."""
    return np.array_equal(values.astype(expected.dtype), expected, equal_nan=expected.dtype != object)
