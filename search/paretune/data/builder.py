"""From a table and its schema to a dataset: read the columns, choose a split and check the result."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from paretune.config.data import DataConfig
from paretune.data.dataset import Dataset
from paretune.data.heads import Head, make_head
from paretune.data.held_out import Role, describe_shared_groups, resolve_overlaps
from paretune.data.hints import RANDOM_SPLIT_HINT, WARNING
from paretune.data.inputs import make_input
from paretune.data.outliers import describe_input_outliers, mask_target_outliers
from paretune.data.schema_inference import GROUP_REASON, Schema
from paretune.data.sources import Columns
from paretune.data.split_columns import SplitCandidate, find_split_candidates, read_groups, read_times
from paretune.data.split_leakage import measure_leakage
from paretune.data.splits import (
    TEST_PART,
    TRAINING_PART,
    Grouping,
    resolve_validation,
    split_folds,
    split_test,
)
from paretune.data.stratification import RareClasses, compute_strata
from paretune.errors import InputError

MIN_ROWS = 10


@dataclass(frozen=True)
class BuildResult:
    dataset: Dataset
    schema: Schema  # whose config holds the resolved split
    held_out_roles: list[Role]  # those that have a table of their own
    notes: list[str]


def build_dataset(
    schema: Schema, table: Columns, roles: np.ndarray, declared_inputs: set[str]
) -> BuildResult:
    """`roles` holds each row's `Role`. An automatic group column stays an input only if it is declared."""
    if len(table) < MIN_ROWS:
        raise InputError(f"{table.name} has too few rows: {len(table)}, where a search needs {MIN_ROWS}.")
    heads = [make_head(column) for column in schema.heads]
    builder = _DatasetBuilder(
        schema,
        table,
        roles,
        heads,
        {column.name: make_input(column).read_values(table) for column in schema.inputs},
        {head.name: head.read_targets(table, schema.config.heads[head.name]) for head in heads},
        read_row_weights(table, schema.config.data),
    )
    for name, targets in builder.targets.items():
        _require_variation(name, targets)
    result = builder.build()
    return builder.avoid_leakage(result, declared_inputs) if schema.config.data.is_split_automatic else result


def read_row_weights(table: Columns, data: DataConfig) -> np.ndarray:
    if data.weights is None:
        return np.ones(len(table))
    weights = table.read_numbers(data.weights)
    if (is_invalid := ~(weights >= 0)).any():
        cell = table.describe_cell(int(is_invalid.argmax()), data.weights)
        raise InputError(f"{cell}: a row weight must be 0 or more.")
    return weights


def compute_duplicate_ids(blocks: list[np.ndarray]) -> np.ndarray:
    """The same number for rows that are identical in all `blocks`."""
    digests = np.zeros(len(blocks[0]), np.uint64)
    for block in blocks:
        for column in block.reshape(len(block), -1).T:
            column = column if column.dtype == object else column + 0  # -0.0 becomes 0.0
            digests = digests * np.uint64(1_000_003) + pd.util.hash_array(column)
    return pd.factorize(digests)[0]


@dataclass(frozen=True)
class _DatasetBuilder:
    """The arrays span all rows of `table`, and are not modified."""

    schema: Schema
    table: Columns
    roles: np.ndarray
    heads: list[Head]
    inputs: dict[str, np.ndarray]
    targets: dict[str, np.ndarray]
    weights: np.ndarray

    def build(self) -> BuildResult:
        table, config = self.table, self.schema.config
        duplicate_ids = compute_duplicate_ids([*self.inputs.values(), *self.targets.values()])
        roles, overlap_notes = resolve_overlaps(self.roles, duplicate_ids)
        grouping = self._make_grouping(duplicate_ids)
        parts, data = self._split_rows(grouping, roles)
        is_usable = (roles != Role.DROPPED) & (self.weights > 0)
        targets, notes = self._mask_outliers(np.flatnonzero(is_usable & (parts[0] != TEST_PART)))
        numbers = {
            c.name: self.inputs[c.name][:, 0] for c in self.schema.inputs if make_input(c).reports_outliers
        }
        notes += describe_input_outliers(table, numbers)
        has_label = np.any([~np.isnan(values[:, 0]) for values in targets.values()], axis=0)
        if not has_label.all():
            notes.append(f"Left out {np.sum(~has_label):,} rows that have no label.")
        rows = np.flatnonzero(has_label & is_usable)
        rows = rows[np.argsort(parts[0, rows] == TEST_PART, kind="stable")]
        dataset = Dataset(
            self.schema.inputs,
            self.schema.heads,
            {name: values[rows] for name, values in self.inputs.items()},
            {name: values[rows] for name, values in targets.items()},
            self.weights[rows],
            grouping.groups[rows],
            parts[:, rows],
            rows,
        )
        _require_labels_in_every_part(dataset)
        notes += overlap_notes
        kept_ids = duplicate_ids[roles != Role.DROPPED]
        if data.group:
            notes += describe_shared_groups(data.group, read_groups(table, data.group), roles)
        elif (distinct_count := len(pd.unique(kept_ids))) < len(kept_ids) / 2:
            notes.append(
                f"Only {distinct_count:,} of the {len(kept_ids):,} rows differ. Identical rows stay on one side "
                "of a split, so the scores are those of rows that training never saw."
            )
        if data.test and not len(dataset.test_rows):
            notes.append(
                f"No rows are kept for testing: there are too few rows or groups for test: {data.test}."
            )
        schema = replace(self.schema, config=config.model_copy(update={"data": data}))
        held_out_roles = [role for role in (Role.VALIDATION, Role.TEST) if (roles == role).any()]
        return BuildResult(dataset.with_input_ranges(), schema, held_out_roles, notes)

    def avoid_leakage(self, result: BuildResult, declared_inputs: set[str]) -> BuildResult:
        """Replaces the randomly split `result` if its non-test rows show that such a split leaks."""
        if (leak := self._find_leak(result.dataset)) is None:
            return result
        ratio, candidate = leak
        unseen = "unseen groups" if candidate.setting == "group" else "later rows"
        leak_summary = (
            f"A random split leaks through {candidate.name!r}: in a quick test, the error on {unseen} was "
            f"{ratio:.1f} times as large."
        )
        if candidate.setting == "group":
            # The held-out table then states the task: to predict for groups that are known.
            labels = read_groups(self.table, candidate.name)
            if notes := describe_shared_groups(candidate.name, labels, self.roles):
                return replace(result, notes=result.notes + notes)
        if len(result.held_out_roles) == 2:
            return result
        if candidate.setting != "group" and self.schema.config.data.folds:
            hint = "Remove data.folds to validate and test on the latest rows."
            return replace(result, notes=[*result.notes, f"{WARNING}{leak_summary} {hint}"])
        try:
            result = self._with_split(candidate, declared_inputs).build()
        except InputError as error:
            return replace(
                result, notes=[*result.notes, f"{WARNING}{leak_summary} A split on it fails. {error}"]
            )
        action = (
            "each group stays on one side" if candidate.setting == "group" else "the latest rows are held out"
        )
        return replace(result, notes=[*result.notes, f"{leak_summary} So {action}.{RANDOM_SPLIT_HINT}"])

    def _find_leak(self, dataset: Dataset) -> tuple[float, SplitCandidate] | None:
        """The error ratio and the candidate of the largest leak in the first tier that has one."""
        # Identical rows already stay on one side, and would look like a leak.
        _, distinct = np.unique(dataset.groups[: dataset.non_test_row_count], return_index=True)
        rows = np.sort(dataset.source_rows[distinct])
        rows = rows[self.roles[rows] == Role.TRAINING]
        for tier in find_split_candidates(self.table, self.schema, rows):
            ratios = [
                measure_leakage(
                    self.inputs, self.heads, self.targets, rows, candidate.keys, candidate.setting != "group"
                )
                for candidate in tier
            ]
            if any(ratios):
                return max(ratios), tier[int(np.argmax(ratios))]
        return None

    def _with_split(self, candidate: SplitCandidate, declared_inputs: set[str]) -> Self:
        schema, name = self.schema, candidate.name
        if (
            candidate.setting == "group"
            and name in self.inputs.keys() - declared_inputs
            and len(self.inputs) > 1
        ):
            schema = schema.ignore_input(name, GROUP_REASON)
        update: dict[str, str] = {candidate.setting: "order" if candidate.setting == "split" else name}
        config = schema.config.model_copy(update={"data": schema.config.data.model_copy(update=update)})
        inputs = {column.name: self.inputs[column.name] for column in schema.inputs}
        return replace(self, schema=replace(schema, config=config), inputs=inputs)

    def _make_grouping(self, duplicate_ids: np.ndarray) -> Grouping:
        table, data = self.table, self.schema.config.data
        groups = _merge_groups(duplicate_ids, read_groups(table, data.group)) if data.group else duplicate_ids
        rare_classes = RareClasses.from_targets(self.heads, self.targets, groups)
        strata = rare_classes.refine_strata(compute_strata(self.heads, self.targets, len(table)), groups)
        if data.order_by:
            return Grouping(groups, strata, rare_classes, read_times(table, data.order_by))
        return Grouping(groups, strata, rare_classes, np.arange(len(table)) if data.is_ordered else None)

    def _split_rows(self, grouping: Grouping, roles: np.ndarray) -> tuple[np.ndarray, DataConfig]:
        """Returns the parts as `split_folds` does, and the data section with the split filled in."""
        data, search = self.schema.config.data, self.schema.config.search
        # A separate stream: a table simulated with the same seed would be split by its first column.
        (rng,) = np.random.default_rng(search.seed).spawn(1)
        is_test, is_validation = roles == Role.TEST, roles == Role.VALIDATION
        resolved = {
            "split": "order" if data.is_ordered else "random",
            "test_path": data.test_path if is_test.any() else None,
            "validation_path": data.validation_path if is_validation.any() else None,
        }
        data = data.model_copy(update=resolved)
        if not is_test.any():
            is_test = split_test(grouping, roles == Role.TRAINING, data, rng)
        if is_validation.any():
            return np.tile(np.select([is_test, is_validation], [TEST_PART, 0], TRAINING_PART), (2, 1)).astype(
                np.int8
            ), data
        is_excluded = is_test | (roles == Role.DROPPED)
        if is_excluded.all():
            raise InputError(f"data.test: {data.test} leaves no rows to train on.")
        data = resolve_validation(data, grouping.groups[~is_excluded], search.finals)
        return split_folds(grouping, is_excluded, data, rng), data

    def _mask_outliers(self, non_test_rows: np.ndarray) -> tuple[Mapping[str, np.ndarray], list[str]]:
        targets, notes = dict(self.targets), []
        for head in self.heads:
            if head.masks_outliers(self.schema.config.heads[head.name]):
                targets[head.name] = values = targets[head.name].copy()
                notes += mask_target_outliers(self.table, head.name, values[:, 0], non_test_rows)
        return targets, notes


def _merge_groups(duplicate_ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Group numbers under which both identical rows and rows with the same label stay together."""
    from scipy.sparse import coo_array, csgraph

    row_count = len(labels)
    edges = (duplicate_ids, pd.factorize(labels)[0] + row_count)
    graph = coo_array((np.ones(row_count), edges), shape=(2 * row_count, 2 * row_count))
    return pd.factorize(csgraph.connected_components(graph, directed=False)[1][duplicate_ids])[0]


def _require_variation(name: str, targets: np.ndarray) -> None:
    labeled = targets[~np.isnan(targets[:, 0])]
    if not len(labeled) or (labeled == labeled[0]).all():
        state = "constant" if len(labeled) else "empty"
        raise InputError(f"The target {name!r} is {state}: there is nothing to learn.")


def _require_labels_in_every_part(dataset: Dataset) -> None:
    hint = "Use more rows or groups, or fewer folds."
    if not dataset.non_test_row_count or not dataset.get_splits("search"):
        raise InputError(f"Too few rows: none is left to validate on. {hint}")
    for split in (*dataset.get_splits("search"), *dataset.get_splits("finals")):
        parts = {
            "training": dataset.get_training_rows(split),
            "validation": dataset.get_validation_rows(split),
        }
        for part, rows in parts.items():
            for head in dataset.heads:
                if not dataset.get_label_mask(head, rows).any():
                    raise InputError(f"Too few rows: {head.name!r} has no label in some {part} rows. {hint}")
