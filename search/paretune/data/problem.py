"""Everything that a search starts from, read and checked before Ray starts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from paretune.config.data import DataConfig, Dialect, expand_paths
from paretune.config.overrides import is_url
from paretune.config.schema import Config
from paretune.data.builder import build_dataset
from paretune.data.dataset import Dataset
from paretune.data.examples import make_example_table
from paretune.data.held_out import Role
from paretune.data.hints import format_list
from paretune.data.outliers import describe_test_outliers, find_test_outliers
from paretune.data.schema_inference import infer_schema
from paretune.data.sources import Columns, TableLike
from paretune.data.table_changes import compare_with_stored
from paretune.data.target_copies import describe_target_copies
from paretune.errors import InputError
from paretune.io.download import fetch


@dataclass(frozen=True)
class TableSources:
    """The local files and in-memory tables of a problem, training tables first."""

    name: str | None  # replaces the first table's
    entries: list[tuple[Role, TableLike]]

    @classmethod
    def locate(
        cls,
        data: DataConfig,
        base_directory: Path,
        table: TableLike | None = None,
        test_table: TableLike | None = None,
        validation_table: TableLike | None = None,
    ) -> Self:
        name = None
        if table is None and data.example:
            table = make_example_table(data.example)
            name = f"{'scikit-learn' if data.example == 'digits' else 'simulated'} {data.example}"
        if table is None and data.path is None:
            raise InputError("data.path: this key is required, unless --data names the table.")
        if validation_table is not None and (data.validation or data.folds):
            raise InputError("Give only one of a validation table, data.validation and data.folds.")
        entries: list[tuple[Role, TableLike]] = []
        for role, source, paths, sha256 in (
            (Role.TRAINING, table, data.path, data.sha256),
            (Role.VALIDATION, validation_table, data.validation_path, None),
            (Role.TEST, test_table, data.test_path, None),
        ):
            if source is not None:
                entries.append((role, source))
            elif paths:
                files = expand_paths(paths, base_directory)
                if sha256 and sum(map(is_url, files)) > 1:
                    raise InputError(
                        "data.sha256 is the digest of one download, but data.path names several."
                    )
                entries += [(role, fetch(file, sha256) if is_url(file) else Path(file)) for file in files]
        return cls(name, entries)

    def read(self, dialect: Dialect, fallback: Dialect | None = None) -> tuple[Columns, np.ndarray]:
        """Returns all rows, and the `Role` of each."""
        parts = [Columns.read(self.entries[0][1], dialect, fallback)]
        for role, source in self.entries[1:]:
            parts.append(Columns.read(source, dialect, parts[0].tables[0].dialect))
            if not isinstance(source, str | Path):
                parts[-1].name = parts[-1].tables[0].name = f"The {role.name.lower()} table"
        table = Columns.concatenate(parts)
        roles = [role for role, _ in self.entries]
        other_count = roles.count(Role.TRAINING) - 1
        table.name = (self.name or table.name) + (f" and {other_count:,} more" if other_count else "")
        return table, np.repeat(np.array(roles, np.int8), [len(part) for part in parts])


@dataclass(frozen=True)
class Problem:
    config: Config  # with the data, the inputs and the heads resolved
    dataset: Dataset
    table: str
    dialect: Dialect
    ignored_columns: dict[str, str]  # the reason, by name
    notes: list[str]
    column_notes: dict[str, list[str]]  # the notes on ambiguous columns, by name
    test_outliers: dict[str, list[int]]  # rows of `dataset` whose test label is suspect, by head
    split_description: str
    sources: TableSources = field(repr=False)


def load_problem(
    config: Config,
    base_directory: Path,
    table: TableLike | None = None,
    *,
    test_table: TableLike | None = None,
    validation_table: TableLike | None = None,
) -> Problem:
    """Reads the tables, infers the schema and splits the rows.

    Args:
        config: The space file.
        base_directory: What the paths in `config` are relative to.
        table: A DataFrame or a dict of arrays that replaces `data.path`.
        test_table: Likewise for `data.test_path`.
        validation_table: Likewise for `data.validation_path`.
    """
    sources = TableSources.locate(config.data, base_directory, table, test_table, validation_table)
    return make_problem(config, sources)


def make_problem(config: Config, sources: TableSources) -> Problem:
    table, roles = sources.read(config.data.dialect)
    declared_inputs = {table.find_column(name) for name in config.inputs}
    result = build_dataset(infer_schema(config, table), table, roles, declared_inputs)
    dataset, schema = result.dataset, result.schema
    test_outliers = find_test_outliers(dataset, schema.config)
    notes = [
        *_collect_reader_notes(table),
        *schema.notes,
        *describe_test_outliers(table, dataset, test_outliers),
        *result.notes,
        *describe_target_copies(dataset),
    ]
    return Problem(
        config=schema.config,
        dataset=dataset,
        table=table.name,
        dialect=table.tables[0].dialect.model_copy(update=table.get_column_formats()),
        ignored_columns=schema.ignored_columns,
        notes=notes,
        column_notes=schema.column_notes,
        test_outliers=test_outliers,
        split_description=_describe_split(schema.config.data, result.held_out_roles),
        sources=sources,
    )


def describe_table_changes(problem: Problem, stored: Dataset, stored_config: Config) -> list[str]:
    """How the table differs from that of a stored run; empty if the run may resume on its stored rows.

    The table is read again with the stored run's kinds, units and missing-value codes, so that the answer
    does not depend on what inference makes of it now.
    """
    formats = {"missing": stored_config.data.missing, "units": stored_config.data.units}
    table, _ = problem.sources.read(problem.config.data.dialect.model_copy(update=formats))
    new_names = [name for name in problem.dataset.inputs if name not in stored_config.inputs]
    return [f"the column {name!r} is new" for name in new_names] + compare_with_stored(
        table, stored, stored_config
    )


def _collect_reader_notes(table: Columns) -> list[str]:
    first, *others = table.tables
    notes = list(first.notes)
    for other in others:
        notes += [f"{other.name}: {note}" for note in other.notes]
        if extra := [name for name in other.columns if not first.has_column(name)]:
            notes.append(f"{other.name}: Left out {format_list(extra)}, which {first.name} does not have.")
    return notes


def _describe_split(data: DataConfig, held_out_roles: Sequence[Role]) -> str:
    description = "in row order" if data.is_ordered else "at random"
    if data.order_by:
        description = f"in the order of {data.order_by!r}"
    if data.group:
        description += f", keeping each {data.group!r} on one side"
    if held_out_roles:
        description += (
            f", with a separate file for {' and '.join(role.name.lower() for role in held_out_roles)}"
        )
    return f"{description}; {f'{data.folds}-fold' if data.folds else 'hold-out'} validation"
