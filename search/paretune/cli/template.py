"""The space file that `init` prints."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from paretune.config.data import TablePaths
from paretune.config.loading import to_document, to_yaml, to_yaml_line
from paretune.config.schema import Config
from paretune.config.validation import Section
from paretune.data.column_kinds import profile_column
from paretune.data.hints import RANDOM_SPLIT_HINT, WARNING
from paretune.data.number_formats import MAX_CATEGORY_LEVELS
from paretune.data.problem import Problem, TableSources, make_problem
from paretune.data.sources import TableLike
from paretune.errors import InputError
from paretune.formatting import escape_control_characters
from paretune.io.table import InvalidCellError
from paretune.search.default_space import fill_default_space
from paretune.search.problem_size import measure_problem

_MAX_LISTED_NUMBERS = 20
_DEFAULT_SECONDS = 120
_SPLIT_KEYS = {
    "group": "rows with the same value stay on one side",
    "order_by": "validate and test on the latest rows",
}


def render_space_template(
    config: Config, base_directory: Path, table: TableLike | None, path: TablePaths | None
) -> str:
    """Returns a commented space file for any table that can be read and has the named columns.

    `table` replaces the table of `config`, and `path` is what the file gives as `data.path`.
    """
    sources = TableSources.locate(config.data, base_directory, table)
    errors: dict[str, str] = {}
    try:
        problem = make_problem(config, sources)
    except InputError:
        config, errors = _exclude_invalid_cells(config, sources)
        try:
            problem = make_problem(config, sources)
        except InputError as error:
            return "\n".join(_render_without_problem(config, path, errors, error)) + "\n"
    return "\n".join(_render_problem(config, problem, path, errors)) + "\n"


def _exclude_invalid_cells(config: Config, sources: TableSources) -> tuple[Config, dict[str, str]]:
    """Returns a config that reads invalid cells as missing or ignores their input, and a comment by column."""
    table, _ = sources.read(config.data.dialect)
    data = config.data
    for name in filter(None, (data.group, data.order_by, data.weights)):
        table.find_column(name)
    targets = {table.find_column(name): name for name in config.heads}
    inputs, missing, errors = dict(config.inputs), dict(data.missing or {}), {}
    for name in table.tables[0].columns:
        try:
            profile_column(table, name, is_target=name in targets)
        except InputError as error:
            comment = error.cause if isinstance(error, InvalidCellError) else str(error)
            if isinstance(error, InvalidCellError) and len(error.values) <= MAX_CATEGORY_LEVELS:
                missing[name] = (*missing.get(name, ()), *error.values)
                comment += " Until it is corrected, data.missing makes it a missing value."
            elif name not in targets:
                inputs[name] = "ignore"
                comment += " Until then the column is ignored."
            errors[targets.get(name, name)] = comment
    data = data.model_copy(update={"missing": missing or None})
    return config.model_copy(update={"data": data, "inputs": inputs}), errors


def _render_problem(
    user_config: Config, problem: Problem, path: TablePaths | None, errors: Mapping[str, str]
) -> Iterator[str]:
    config, dataset = problem.config, problem.dataset
    comments = _collect_column_comments(user_config, problem) | dict(errors)
    inline_notes = {note for notes in problem.column_notes.values() for note in notes}
    yield _format_comment(f"{problem.table}: {len(dataset.weights):,} rows. Paths are relative to this file.")
    for note in problem.notes:
        if note not in inline_notes:
            yield _format_comment(note.removesuffix(RANDOM_SPLIT_HINT))
    yield from _render_data(user_config, config, path)

    yield "\n# Kinds: number, boolean, category, date, tags, text, ignore. A column that is not listed is inferred."
    yield "inputs:"
    kinds = {column.name: column.kind for column in dataset.input_columns}
    is_wide = list(kinds.values()).count("number") > _MAX_LISTED_NUMBERS
    for name, kind in kinds.items():
        if name in comments or not (is_wide and kind == "number"):
            yield _format_entry(name, kind, comments.get(name))
    for name, reason in problem.ignored_columns.items():
        yield _format_entry(name, "ignore", comments.get(name)) + (
            "" if name in comments else f"  # {reason}"
        )

    yield "\n# Kinds: regression, binary, score, multiclass, multilabel. Each head's objective is an axis of the front."
    yield "heads:"
    for name, head in config.heads.items():
        options: dict[str, Any] = {"kind": head.kind, "objective": head.objective}
        if name in problem.column_notes:
            # The note may advise another kind, and a declared multiclass head reads NA as a class.
            options = {} if name in (config.data.missing or ()) else {"kind": head.kind}
        yield _format_entry(name, options | _dump_set_fields(user_config.heads[name]), comments.get(name))

    size = measure_problem(dataset, user_config.search.time or _DEFAULT_SECONDS)
    yield "\n# What is searched by default. An entry that you give is a value, a list of choices or a range."
    yield "space:"
    yield textwrap.indent(to_yaml(to_document(fill_default_space(config, size)[0])["space"]).rstrip(), "  # ")
    yield from _render_search(user_config)


def _render_without_problem(
    config: Config, path: TablePaths | None, errors: Mapping[str, str], error: InputError
) -> Iterator[str]:
    yield _format_comment(f"CHECK: this file does not run yet. {error}")
    yield from _render_data(config, config, path)
    yield "\ninputs:"
    for name in dict.fromkeys([*config.inputs, *errors]):
        if name not in config.heads:
            yield _format_entry(name, config.inputs.get(name), errors.get(name))
    yield "\nheads:"
    for name, head in config.heads.items():
        yield _format_entry(name, _dump_set_fields(head), errors.get(name))
    yield from _render_search(config)


def _render_data(user_config: Config, resolved: Config, path: TablePaths | None) -> Iterator[str]:
    data = resolved.data
    yield "data:"
    entries = (
        {"path": None} | _dump_set_fields(user_config.data) | {"path": path or "TABLE.csv", "test": data.test}
    )
    yield from (_format_entry(key, value) for key, value in entries.items())
    automatic = "for a random split, replace this line by `split: random`"
    for key, description in _SPLIT_KEYS.items():
        if not getattr(data, key):
            yield f"  # {key + ': COLUMN':<19}# {description}"
        elif key not in entries:
            yield _format_entry(key, getattr(data, key), automatic)
    if data.split == "order" and user_config.data.is_split_automatic and not data.order_by:
        yield _format_entry("split", "order", automatic)


def _render_search(user_config: Config) -> Iterator[str]:
    budget = {} if user_config.search.trials else {"time": f"{_DEFAULT_SECONDS}s"}
    yield "\nsearch:"
    yield from (
        _format_entry(key, value) for key, value in (budget | _dump_set_fields(user_config.search)).items()
    )
    yield "  # costs: [parameters]              # a further objective"
    yield "  # limits: ['parameters<=20000']    # or 'HEAD.recall>=0.9'"


def _collect_column_comments(user_config: Config, problem: Problem) -> dict[str, str]:
    warnings = " ".join(note for note in problem.notes if note.startswith(WARNING))
    comments = {name: "see the warning above" for name in problem.dataset.inputs if repr(name) in warnings}
    for name, codes in (problem.config.data.missing or {}).items():
        if codes != (user_config.data.missing or {}).get(name):
            comments[name] = f"{', '.join(codes)} counts as missing"
    return comments | {name: " ".join(notes) for name, notes in problem.column_notes.items()}


def _dump_set_fields(section: Section) -> dict[str, Any]:
    return section.model_dump(mode="json", exclude_defaults=True)


def _format_entry(key: str, value: Any, warning: str | None = None) -> str:
    comment = f"  {_format_comment(f'CHECK: {warning}')}" if warning else ""
    return f"  {to_yaml_line(key)}: {to_yaml_line(value)}{comment}"


def _format_comment(text: str) -> str:
    return f"# {escape_control_characters(text)}"
