"""A refit and a warm start inherit hyperparameters. The rows that selected those must not become test rows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from paretune.config.data import Dialect
from paretune.data.builder import compute_duplicate_ids
from paretune.data.dataset import Dataset
from paretune.data.held_out import Role
from paretune.data.problem import Problem, TableSources, make_problem
from paretune.data.sources import Columns
from paretune.io.cells import normalize_name
from paretune.storage.directory import ROWS, load_dataset
from paretune.storage.run import Run

_MIN_TEST_ROW_COUNT = 10


@dataclass(frozen=True)
class _SourcesWithTestRows(TableSources):
    sources: TableSources
    test_rows: np.ndarray  # indexes in the table

    def read(self, dialect: Dialect, fallback: Dialect | None = None) -> tuple[Columns, np.ndarray]:
        table, roles = self.sources.read(dialect, fallback)
        roles[self.test_rows] = Role.TEST
        return table, roles


def exclude_previous_non_test_rows(problem: Problem, previous_directory: Path) -> Problem:
    """Splits `problem` again if its random test rows include non-test rows of the previous run."""
    sources = problem.sources
    is_random = not problem.config.data.is_ordered and Role.TEST not in dict(sources.entries)
    if not is_random or not (previous_directory / ROWS).exists():
        return problem
    if (test_rows := _exchange_test_rows(problem.dataset, load_dataset(Run(previous_directory)))) is None:
        return problem
    resplit = make_problem(
        problem.config, _SourcesWithTestRows(sources.name, sources.entries, sources, test_rows)
    )
    return replace(
        resplit, ignored_columns=problem.ignored_columns, split_description=problem.split_description
    )


def _exchange_test_rows(dataset: Dataset, previous: Dataset) -> np.ndarray | None:
    """The table's test rows, with those that helped to select the configurations replaced by `previous`' test rows.

    Whole groups move. Returns None if no test row helped, or if too few test rows would remain.
    """
    previous_columns, new_columns = _get_comparable_columns(previous), _get_comparable_columns(dataset)
    keys = [key for key in previous_columns if key in new_columns]
    if 2 * len(keys) <= len(previous_columns):  # too few to identify a row
        return None
    ids = compute_duplicate_ids([np.concatenate([previous_columns[key], new_columns[key]]) for key in keys])
    previous_non_test_ids, previous_test_ids, ids = np.split(
        ids, [previous.non_test_row_count, len(previous.weights)]
    )
    groups, is_test = dataset.groups, np.arange(len(ids)) >= dataset.non_test_row_count
    was_non_test = np.isin(groups, groups[np.isin(ids, previous_non_test_ids)])
    if not (removed_count := np.count_nonzero(is_test & was_non_test)):
        return None
    is_available = np.isin(groups, groups[np.isin(ids, previous_test_ids)]) & ~was_non_test & ~is_test
    added_groups = groups[is_available][np.argsort(pd.util.hash_array(groups[is_available]))][:removed_count]
    is_test = (is_test & ~was_non_test) | np.isin(groups, added_groups)
    return dataset.source_rows[is_test] if is_test.sum() >= _MIN_TEST_ROW_COUNT else None


def _get_comparable_columns(dataset: Dataset) -> dict[tuple[object, ...], np.ndarray]:
    """The inputs and targets by name, type and shape, in a form that does not depend on the other rows."""
    columns = dict(dataset.inputs)
    for head in (head for head in dataset.heads if not head.is_multilabel):
        targets, labels = dataset.targets[head.name], np.array([*head.column.labels, ""], dtype=object)
        columns[head.name] = (
            labels[np.nan_to_num(targets, nan=-1).astype(int)] if head.column.labels else targets
        )
    return {
        (normalize_name(name), values.dtype == object, values.shape[1:]): (
            values if values.dtype == object else values.astype(np.float32)
        )
        for name, values in columns.items()
    }
