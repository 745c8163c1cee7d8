"""Columns of cells as Arrow arrays, the one in-memory form of every file format.

A column is text, or has one type, or is a struct of `text` and `number` where a workbook or a
DataFrame mixes the two: the decimal mark applies to numbers stored as text, never to typed ones.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CellError

TEXT = pa.large_string()
EMPTY = pa.scalar("", TEXT)
_WHITESPACE = " \t\n\r\0\u00a0\u2009\u200b\u202f\u3000\ufeff"
_INTEGER_PATTERN = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.0+|,00?)")


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a source, with the line or row number on which each starts."""

    cells: pa.Table
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> Block:
        return Block(self.cells[rows], self.lines[rows])

    def filter(self, mask: np.ndarray) -> Block:
        return self if mask.all() else Block(self.cells.filter(mask), self.lines[mask])

    @staticmethod
    def concatenate(blocks: Sequence[Block]) -> Block:
        """A column that a block lacks is filled with nulls."""
        cells = pa.concat_tables([block.cells for block in blocks], promote_options="default")
        return Block(cells, np.concatenate([block.lines for block in blocks]))


def make_table(columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Table:
    """Name the columns by index: the names in a header may be empty."""
    return pa.table(columns, [str(index) for index in range(len(columns))])


def to_column(values: Sequence[object]) -> pa.Array:
    """Convert Python values of any types."""
    if set(map(type, values)) == {float}:
        return pa.array(values, pa.float64(), from_pandas=True)
    texts = pa.array([format_value(value) for value in values], TEXT)
    numbers = [float(value) if isinstance(value, Real) else None for value in values]
    typed = pa.array(numbers, pa.float64(), from_pandas=True)
    if typed.null_count == len(typed):
        return texts
    return pa.StructArray.from_arrays([texts, typed], ["text", "number"])


def format_value(value: object) -> str:
    """Format a typed value as a CSV file would hold it: no trailing ".0", and no time at midnight."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | set | np.ndarray):
        return "|".join(sorted(map(format_value, value)))
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating):
        return str(value + 0.0).removesuffix(".0")
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value).removesuffix(" 00:00:00")


def is_typed_number(column: pa.ChunkedArray) -> bool:
    predicates = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(predicate(column.type) for predicate in predicates)


def is_typed_date(column: pa.ChunkedArray) -> bool:
    return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)


def to_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Every cell as stripped text, with "" for an empty one."""
    if pa.types.is_struct(column.type):
        column = pc.struct_field(column, "text")
    elif pa.types.is_integer(column.type):
        column = column.cast(TEXT)
    elif column.type != TEXT:
        uniques = pc.unique(column)
        # As a Python float, a float32 of 0.1 would gain nine digits.
        values = uniques.to_numpy(False) if column.type == pa.float32() else uniques.to_pylist()
        formatted = pa.chunked_array([[format_value(value) for value in values]], TEXT)
        column = formatted.take(pc.index_in(column, uniques))
    return pc.utf8_trim(column.fill_null(EMPTY), _WHITESPACE)


def to_untyped_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As `to_text`, but with "" for the cells that hold a typed number."""
    if pa.types.is_struct(column.type):
        return pc.if_else(pc.struct_field(column, "number").is_valid(), EMPTY, to_text(column))
    return to_text(column)


def is_nonempty(texts: pa.ChunkedArray) -> np.ndarray:
    return pc.binary_length(texts).to_numpy() > 0


def match_pattern(texts: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def normalize_label(label: str) -> str:
    """Ignores letter case, extra whitespace, Unicode normalisation and the ".0" of an integer."""
    key = normalize_name(label)
    integer_match = _INTEGER_PATTERN.fullmatch(key)
    return integer_match[1] if integer_match else key


def unify_labels(labels: np.ndarray | Sequence[str], known: Sequence[str] = ()) -> np.ndarray:
    """Respell each label as the known one with its key, or else as its most frequent spelling."""
    codes, spellings = pd.factorize(np.asarray(labels, dtype=object))
    keys = [normalize_label(spelling) for spelling in spellings]
    canonical: dict[str, str] = {}
    for label in known:
        canonical.setdefault(normalize_label(label), label)
    for index in np.argsort(-np.bincount(codes), kind="stable"):
        canonical.setdefault(keys[index], spellings[index])
    exact = set(known)
    unified = [
        label if label in exact else canonical[key] for label, key in zip(spellings, keys, strict=True)
    ]
    return np.array(unified, dtype=object)[codes]
