"""Inference of each column's role and kind."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from paretune.config.columns import HeadColumn, InputColumn
from paretune.config.data import ALL_COLUMNS
from paretune.config.schema import METRICS, Config, HeadConfig, HeadKind
from paretune.config.validation import is_code_reference
from paretune.data.column_kinds import ColumnKind, profile_column, split_camel_case
from paretune.data.heads import HEAD_KINDS, get_binary_labels, make_head
from paretune.data.hints import format_list
from paretune.data.inputs import INPUT_KINDS
from paretune.data.missing_codes import detect_label_markers, detect_sentinels
from paretune.data.number_formats import MAX_CATEGORY_LEVELS
from paretune.data.sources import Columns
from paretune.errors import InputError
from paretune.io.notation import MISSING

GROUP_REASON = "it groups the rows"
_KIND_OPTIONS = sorted({option for kind in HEAD_KINDS.values() for option in kind.options})
_MINIMIZED_METRICS = ("mae", "rmse", "mse", "log_loss")
_CLASS_NAME = re.compile(r"(^|[\W_])(code|class|type|category|label|id|digit|species|cluster|status)$", re.I)
_MAX_COLUMN_NOTES = 20


@dataclass(frozen=True)
class Schema:
    config: Config  # with every kind, loss, objective, missing-value code and unit filled in
    inputs: list[InputColumn]
    heads: list[HeadColumn]
    ignored_columns: dict[str, str]  # the reason, by name
    column_notes: dict[str, list[str]]  # by name, for each column whose interpretation is ambiguous
    table_notes: list[str]

    @property
    def notes(self) -> list[str]:
        names = list(self.column_notes)
        notes = [note for name in names[:_MAX_COLUMN_NOTES] for note in self.column_notes[name]]
        if others := names[_MAX_COLUMN_NOTES:]:
            notes.append(f"`paretune init` shows such notes for {format_list(others)} as well.")
        return self.table_notes + notes

    def ignore_input(self, name: str, reason: str) -> Self:
        return replace(
            self,
            config=self.config.model_copy(update={"inputs": self.config.inputs | {name: "ignore"}}),
            inputs=[column for column in self.inputs if column.name != name],
            ignored_columns=self.ignored_columns | {name: reason},
        )


def infer_schema(config: Config, table: Columns) -> Schema:
    """Also makes `table` read its columns with the detected units and missing-value codes."""
    for name in {*(config.data.missing or ()), *(config.data.units or ())} - {ALL_COLUMNS}:
        table.find_column(name)
    notes: dict[str, list[str]] = {}
    target_kinds = {name: _profile_target(table, name, head, notes) for name, head in config.heads.items()}
    input_kinds, ignored_columns = _infer_input_kinds(config, table, notes)
    numeric_names = [name for name, kind in (target_kinds | input_kinds).items() if kind == "number"]
    sentinels, table_notes = detect_sentinels(table, numeric_names)
    for name, codes in sentinels.items():
        table.add_missing_codes(name, codes)
        if name in input_kinds.keys() - config.inputs.keys() and np.isnan(table.read_numbers(name)).all():
            del input_kinds[name]
            ignored_columns[name] = "it is empty"

    options, heads = {}, []
    for name, declared_head in config.heads.items():
        kind = declared_head.kind or _infer_head_kind(
            table, name, declared_head, target_kinds[name], notes[name]
        )
        resolved = _resolve_head_options(name, declared_head, kind)
        heads.append(_make_head_column(table, name, resolved))
        options[name] = make_head(heads[-1]).resolve_options(resolved)
    inputs = [
        INPUT_KINDS[kind].describe_column(InputColumn.model_validate({"name": name, "kind": kind}), table)
        for name, kind in input_kinds.items()
    ]
    resolved_sections = {
        "data": config.data.model_copy(update=table.get_column_formats()),
        "heads": options,
        "inputs": input_kinds | dict.fromkeys(ignored_columns, "ignore"),
    }
    column_notes = {name: lines for name, lines in notes.items() if lines}
    config = config.model_copy(update=resolved_sections)
    return Schema(config, inputs, heads, ignored_columns, column_notes, table_notes)


def _infer_input_kinds(
    config: Config, table: Columns, notes: dict[str, list[str]]
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the kind of each input, and the reason for each ignored column."""
    targets = [table.find_column(name) for name in config.heads]
    declared = {table.find_column(name): kind for name, kind in config.inputs.items()}
    for name in targets:
        if targets.count(name) > 1 or declared.get(name, "ignore") != "ignore":
            raise InputError(f"The column {name!r} is a head, and cannot also be an input or another head.")
    data = config.data
    roles = {
        GROUP_REASON: data.group,
        "it orders the rows": data.order_by,
        "it weighs the rows": data.weights,
    }
    reasons = {table.find_column(name): reason for reason, name in roles.items() if name is not None}
    kinds: dict[str, str] = {}
    ignored: dict[str, str] = {}
    for name in (name for name in table.names if name not in targets):
        declared_kind = declared.get(name)
        if declared_kind == "ignore" or (name not in declared and config.other_columns == "ignore"):
            ignored[name] = "the space leaves it out"
        elif name in reasons and name not in declared:
            ignored[name] = reasons[name]
        elif name in table.arrays or declared_kind not in (None, "number"):
            kinds[name] = declared_kind or "array"
        else:
            profile = profile_column(table, name, is_declared_number=declared_kind == "number")
            kinds[name], notes[name] = declared_kind or profile.kind, profile.notes
    if data.weights:
        notes[data.weights] = profile_column(table, data.weights, is_declared_number=True).notes
    is_sole_input = sum(kind != "empty" for kind in kinds.values()) == 1
    for name, kind in list(kinds.items()):
        if kind == "id" and (name in declared or is_sole_input):
            kinds[name] = "number" if table.holds_numbers(name) else "category"
        elif kind in ("id", "empty"):
            ignored[name] = "it is a row index or an id" if kinds.pop(name) == "id" else "it is empty"
    if not kinds:
        details = "".join(f" {name!r} is left out: {reason}." for name, reason in list(ignored.items())[:5])
        raise InputError(f"{table.name} has no column to use as an input.{details}")
    return kinds, ignored


def _profile_target(
    table: Columns, name: str, options: HeadConfig, notes: dict[str, list[str]]
) -> ColumnKind:
    if table.find_column(name) in table.arrays:
        raise InputError(f"The head {name!r} must be one value for each row, not an array.")
    notes[name] = []
    kind = HEAD_KINDS[options.kind] if options.kind else None
    if kind is None or not (kind.is_stratified or kind.is_multilabel):
        profile = profile_column(table, name, is_target=True, is_declared_number=options.kind is not None)
        notes[name] = profile.notes
        return "number" if profile.kind == "id" and table.holds_numbers(name) else profile.kind
    if kind.is_stratified and not kind.is_exclusive:  # a marker cannot be a third class of a binary head
        notes[name] = _clear_label_markers(table, name)
        return "number" if table.holds_numbers(name) else "category"
    return "category"


def _clear_label_markers(table: Columns, name: str) -> list[str]:
    """Makes labels such as NA missing values, and returns the notes."""
    markers, notes = detect_label_markers(table, name) if table.detects_missing_codes(name) else ([], [])
    table.add_missing_codes(name, markers)
    return notes


def _infer_head_kind(
    table: Columns, name: str, options: HeadConfig, column_kind: ColumnKind, notes: list[str]
) -> HeadKind:
    if column_kind == "empty":
        raise InputError(f"The target {name!r} is empty in every row.")
    if column_kind == "date":
        raise InputError(f"The target {name!r} holds dates. Predict a number of days instead.")
    if column_kind == "tags":
        return "multilabel"
    if column_kind == "number":
        values, regression = table.read_numbers(name), HEAD_KINDS["regression"]
        values = values[~np.isnan(values)]
        if options.loss in regression.losses or options.objective in regression.metrics:
            return "regression"
        if len(distinct := np.unique(values)) != 2:
            notes += _suggest_multiclass(name, distinct, len(values))
            return "regression"
    weighted_labels = options.class_weights if isinstance(options.class_weights, dict) else ()
    if not any(label.casefold() in MISSING for label in weighted_labels):  # a weight declares a class
        notes += _clear_label_markers(table, name)
    if column_kind == "number":
        return "binary"
    is_boolean = column_kind == "boolean"
    labels = get_binary_labels(name, table) if is_boolean else set(table.read_unified_labels(name)) - {""}
    return "binary" if len(labels) == 2 else "multiclass"


def _suggest_multiclass(name: str, distinct: np.ndarray, row_count: int) -> list[str]:
    """A note for few integers that are named like classes, or spaced unlike counts and ratings."""
    if not 2 < len(distinct) <= min(MAX_CATEGORY_LEVELS, row_count / 3) or (distinct % 1).any():
        return []
    steps = np.diff(distinct)
    if not _CLASS_NAME.search(split_camel_case(name)) and (np.median(steps) < 3 or np.ptp(steps) == 0):
        return []
    examples = ", ".join(f"{value:.0f}" for value in distinct[:4]) + (", ..." if len(distinct) > 4 else "")
    return [
        f"{name!r} has only {len(distinct)} distinct integers ({examples}) and is a regression head. "
        "If they are class codes, give the head `kind: multiclass`."
    ]


def _resolve_head_options(name: str, options: HeadConfig, kind_name: HeadKind) -> HeadConfig:
    kind = HEAD_KINDS[kind_name]
    for key in _KIND_OPTIONS:
        if key not in kind.options and getattr(options, key) != HeadConfig.model_fields[key].default:
            raise InputError(f"heads.{name}.{key}: a {kind_name} head does not take this key.")
    objective = options.objective or kind.metrics[0]
    loss = options.loss or kind.get_default_loss(objective)
    for key, value, valid in (("objective", objective, kind.metrics), ("loss", loss, kind.losses)):
        if value not in valid and not is_code_reference(value):
            raise InputError(
                f"heads.{name}.{key}: got {value!r}, but a {kind_name} head takes {', '.join(valid)}."
                + ("" if options.kind else " If it is of another kind, give its `kind`.")
            )
    if objective in METRICS and options.direction:
        expected = "minimize" if objective in _MINIMIZED_METRICS else "maximize"
        if options.direction != expected:
            raise InputError(
                f"heads.{name}.direction: got {options.direction!r}, but that of {objective} is {expected}."
            )
    return options.model_copy(update={"kind": kind_name, "objective": objective, "loss": loss})


def _make_head_column(table: Columns, name: str, options: HeadConfig) -> HeadColumn:
    kind = HEAD_KINDS[str(options.kind)]
    objective, metrics = str(options.objective), kind.metrics
    if is_code_reference(objective):
        objective = objective.rpartition(":")[2]
        if objective in METRICS:
            raise InputError(
                f"heads.{name}.objective: {objective!r} is a built-in metric. Rename your function."
            )
        metrics += (objective,)
    fields = {"name": name, "kind": options.kind, "loss": options.loss, "objective": objective}
    return HeadColumn.model_validate(
        fields | {"metrics": metrics} | kind.describe_column(name, options, table)
    )
