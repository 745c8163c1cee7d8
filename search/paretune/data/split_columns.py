"""The group and time columns of a split: reading the given ones, and finding candidates for a leak test."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from paretune.data.column_kinds import profile_column, split_camel_case
from paretune.data.schema_inference import Schema
from paretune.data.sources import Columns
from paretune.errors import InputError

_MAX_EMPTY_FRACTION = 0.05
_MIN_ROWS = 40
_MIN_GROUPS = 5
_MIN_TIMES = 10
_MAX_CANDIDATES_PER_KIND = 2
_MIN_GROUPS_FOR_WORDS = 15  # fewer labels such as "physics" or "tablet" are a category
_PERSONS = (
    "patient|participant|person|individual|respondent|volunteer|speaker|writer|user|customer|client|athlete"
)
_ENTITIES = (
    "subject|subj|animal|mouse|rat|cow|chick|specimen|session|recording|device|machine|unit|batch|player|name"
)
# Without a suffix such as "id", these nouns often name a count, a size or a flag.
_AMBIGUOUS = (
    "student|employee|worker|driver|child|family|household|account|engine|vehicle|battery|lot|group|molecule"
)
_SUFFIX = r" ?(id|no|nr|num|number|code|key|name|#)"
_SUBJECT_ID_PATTERN = re.compile(f"({_PERSONS})({_SUFFIX})?|({_ENTITIES}|{_AMBIGUOUS}){_SUFFIX}")
_ID_NAME = re.compile(r"(.* )?(id|pid|uid|uuid|guid)|id .*|.*#")
_ATTRIBUTE_NAME = re.compile(
    r"\b(category|cat|type|class|kind|status|source|level|region|zone|area|country|state|city|zip|postal|label"
    r"|brand|colou?r|genre|language|department|channel|disposition)\b"
)
_TIME_NAME = re.compile(r"^t$|\b(time(stamp|unit|step)?|date(time)?|day|week|month|year|yr|period|step)\b")
_TIMESTAMP_NAME = re.compile(r"(unix )?(time ?stamp|date(time)?|unix time|ts)|day( (index|number|no))?")
# Dates that describe the subject of a row, and not when the row was recorded.
_ATTRIBUTE_TIME_NAME = re.compile(
    r"birth|\bdob\b|born|built|remod|model|expir|release|founded|\bper\b|\bof\b"
)


@dataclass(frozen=True)
class SplitCandidate:
    name: str
    setting: Literal["group", "order_by", "split"]  # the key under `data`; `split` is the row order
    keys: np.ndarray  # each row's group number or time


def read_groups(table: Columns, name: str) -> np.ndarray:
    """Each row's group label. A few rows may lack one, and then form a group together."""
    labels = table.read_unified_labels(name)
    _require_filled(table, name, labels == "", "group")
    return labels


def read_times(table: Columns, name: str) -> np.ndarray:
    """Each row's time. A few rows may lack one, and then count as the earliest, so that they train."""
    is_date = profile_column(table, name).kind == "date"
    times = table.read_days(name) if is_date else table.read_numbers(name)
    _require_filled(table, name, np.isnan(times), "time")
    return np.nan_to_num(times, nan=np.nanmin(times) - 1)


def find_split_candidates(table: Columns, schema: Schema, rows: np.ndarray) -> list[list[SplitCandidate]]:
    """The columns that look like a subject or a time in the training `rows`, in tiers of falling priority."""
    if len(rows) < _MIN_ROWS:
        return []
    subjects: list[SplitCandidate] = []
    other_ids: list[SplitCandidate] = []
    times: list[SplitCandidate] = []
    inputs = {column.name: column for column in schema.inputs}
    for name in table.tables[0].columns:
        column = inputs.get(name)
        kind = column.kind if column else "ignore" if name in schema.ignored_columns else None
        words = " ".join(re.split(r"[\s_.-]+", split_camel_case(name).lower())).strip()
        labels = {label for label in column.labels if label} if column else set()
        # A column is no candidate if many cells are empty or invalid, or a held-out table lacks it.
        with suppress(InputError):
            if kind == "date" or (kind in ("number", "ignore") and _TIME_NAME.search(words)):
                if not _ATTRIBUTE_TIME_NAME.search(words):
                    times += _make_time_candidate(table, name, words, rows)
            elif kind in ("number", "category", "ignore") and not table.get_unit(name):
                if _is_subject(words, labels):
                    subjects += _make_group_candidate(table, name, kind == "number", rows)
                elif _is_other_id(words, labels):
                    other_ids += _make_group_candidate(table, name, kind == "number", rows)
    timestamps = [candidate for candidate in times if candidate.setting == "order_by"]
    limit = _MAX_CANDIDATES_PER_KIND
    return [subjects[:limit] + timestamps[:limit], other_ids[:limit], [] if timestamps else times[:1]]


def _is_subject(words: str, labels: set[str]) -> bool:
    if _SUBJECT_ID_PATTERN.fullmatch(words):
        return True
    are_numbered = all(re.search(r"\d", label) for label in labels)
    return bool(re.fullmatch(_ENTITIES, words)) and (are_numbered or len(labels) >= _MIN_GROUPS_FOR_WORDS)


def _is_other_id(words: str, labels: set[str]) -> bool:
    """A name such as store_id, or serial labels such as P017 under any name."""
    if _ATTRIBUTE_NAME.search(words):
        return False
    prefixes = {match and match[1] for match in (re.fullmatch(r"([^\W\d]\D*)\d+", label) for label in labels)}
    are_serial = len(labels) >= _MIN_GROUPS_FOR_WORDS and len(prefixes) == 1 and None not in prefixes
    return are_serial or bool(_ID_NAME.fullmatch(words))


def _make_group_candidate(
    table: Columns, name: str, is_number: bool, rows: np.ndarray
) -> Iterator[SplitCandidate]:
    if is_number and np.nansum(table.read_numbers(name) % 1):
        return
    groups = pd.factorize(read_groups(table, name))[0]
    sizes = np.bincount(groups[rows])
    if _MIN_GROUPS <= np.count_nonzero(sizes) <= 0.75 * len(rows) and sizes.max() < len(rows) / 2:
        yield SplitCandidate(name, "group", groups)


def _make_time_candidate(table: Columns, name: str, words: str, rows: np.ndarray) -> Iterator[SplitCandidate]:
    times = read_times(table, name)
    steps, distinct_count = np.diff(times[rows]), len(np.unique(times[rows]))
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    is_timestamp = not table.holds_numbers(name) or (_TIMESTAMP_NAME.fullmatch(words) and distinct_count > 31)
    if distinct_count >= _MIN_TIMES and (is_sorted or is_timestamp):
        yield SplitCandidate(name, "order_by", times)
    elif distinct_count > 2 and np.sum(steps < 0) < 0.2 * np.sum(steps > 0):
        # A coarse or cyclic time, such as a year or a day of the month, shows that the rows are in order.
        yield SplitCandidate(name, "split", np.arange(len(table)))


def _require_filled(table: Columns, name: str, is_empty: np.ndarray, noun: str) -> None:
    if is_empty.mean() > _MAX_EMPTY_FRACTION:
        cell = table.describe_cell(int(is_empty.argmax()), name)
        raise InputError(f"{cell}: every row needs a {noun}, but {is_empty.sum():,} rows have none.")
