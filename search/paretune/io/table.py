"""A table in memory, and its columns as numbers, labels or dates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from paretune.config.data import Dialect
from paretune.errors import InputError, suggest_spelling
from paretune.io import cells, notation, quantities
from paretune.io.cells import normalize_label, normalize_name
from paretune.io.conventions import Conventions

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_CACHED_CELLS = 20_000_000
_AMBIGUOUS_NUMBER = r"\D*[1-9]\d{0,2}[%s]\d{3}\D*"


class InvalidCellError(InputError):
    """Cells cannot be parsed as their column's kind. `values` are their distinct texts."""

    def __init__(self, cause: str, values: Sequence[str] = (), hint: str = "") -> None:
        super().__init__(f"{cause} {hint}".strip())
        self.cause = cause
        self.values = list(values)


@dataclass(eq=False, repr=False)
class Table:
    """Cells are stored as written, and parsed by the `read_*` methods."""

    name: str
    notes: list[str]
    unit: str  # what the block's numbers count: "line" or "row"
    block: cells.Block
    conventions: Conventions
    _plain_numbers: dict[str, np.ndarray] = field(default_factory=dict, init=False)  # parsed columns, by name

    def __len__(self) -> int:
        return len(self.block)

    @cached_property
    def columns(self) -> list[str]:
        return self.block.cells.column_names

    @property
    def dialect(self) -> Dialect:
        """The given options, with the resolved decimal mark and date order."""
        resolved = {"decimal": self.conventions.decimal, "day_first": self.conventions.day_first}
        return self.conventions.user_dialect.model_copy(update=resolved)

    def has_column(self, name: str) -> bool:
        return normalize_name(name) in self._columns_by_key

    def find_column(self, name: str) -> str:
        """The column with this name, exactly or else ignoring letter case and extra whitespace."""
        candidates = self._columns_by_key.get(normalize_name(name), [])
        if name.strip() in candidates:
            return name.strip()
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise InputError(f"In {self.name}, {name!r} could be {candidates[0]!r} or {candidates[1]!r}.")
        listing = ", ".join(map(repr, self.columns[:12])) + (", ..." if len(self.columns) > 12 else ".")
        hint = suggest_spelling(name, self.columns) or f" Its columns are {listing}"
        raise InputError(f"{self.name} has no column {name!r}.{hint}")

    def describe_cell(self, row: int, column: str) -> str:
        return f"{self.unit} {self.block.lines[row]}, column {self.find_column(column)!r}"

    def get_cells(self, column: str) -> pa.ChunkedArray:
        return self.block.cells.column(self.find_column(column))

    def read_strings(self, column: str) -> pa.ChunkedArray:
        """Stripped strings, with "" for an empty cell or a missing-value code."""
        return self._clear_codes(cells.to_text(self.get_cells(column)), column)

    def read_labels(self, column: str) -> np.ndarray:
        """As `read_strings`, in an array whose equal labels share one string."""
        encoded = pc.dictionary_encode(self.read_strings(column).combine_chunks())
        return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]

    def read_texts(self, column: str) -> np.ndarray:
        """As `read_labels`, for free text."""
        return self.read_strings(column).to_numpy(zero_copy_only=False)

    def read_numbers(self, column: str) -> np.ndarray:
        """Float64, with NaN for an empty cell, a marker such as NA or a missing-value code."""
        raw = self.get_cells(column)
        if pa.types.is_floating(raw.type) or pa.types.is_integer(raw.type):
            numbers = raw.to_numpy().astype(np.float64)  # with less overhead than Arrow's cast
        elif cells.is_typed_number(raw):
            numbers = np.array(raw.cast(pa.float64(), safe=False))
        else:
            numbers = self._parse_numbers(column)
        if pa.types.is_struct(raw.type):
            numbers = np.where(np.isnan(numbers), pc.struct_field(raw, "number").to_numpy(), numbers)
        if codes := self.conventions.get_missing_codes(column):
            numbers = np.where(notation.match_codes(numbers, codes), np.nan, numbers)
        self._reject_cells(np.abs(numbers) > _FLOAT32_MAX, column, "is infinite, or too large for float32.")
        return numbers

    def read_days(self, column: str) -> np.ndarray:
        """Float64 days since 1970-01-01, with NaN for a missing value."""
        raw = self.get_cells(column)
        if cells.is_typed_date(raw):
            days = notation.to_days(pd.to_datetime(raw.to_pandas(date_as_object=False), utc=True))
            if self.conventions.get_missing_codes(column):
                days = np.where(cells.is_nonempty(self.read_strings(column)), days, np.nan)
            return days
        texts = notation.normalize_text(self.read_strings(column))
        distinct = pa.chunked_array([pc.unique(texts)])
        indexes = pc.index_in(texts, distinct).to_numpy()
        day_first = self._resolve_day_first(column, distinct, indexes)
        days = notation.parse_days(distinct, day_first)[indexes]
        is_invalid = np.isnan(days) & ~notation.is_in(texts, notation.MISSING)
        if is_invalid.any():
            reason = "is not a date."
            if not np.isnan(notation.parse_days(texts.filter(is_invalid)[:1], not day_first)[0]):
                source = (
                    "as in the other dates" if self.conventions.user_dialect.day_first is None else "as given"
                )
                reason = f"is not a date with the {'day' if day_first else 'month'} first, {source}."
            self._reject_cells(is_invalid, column, reason)
        return days

    @cached_property
    def _columns_by_key(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for column in self.columns:
            columns.setdefault(normalize_name(column), []).append(column)
        return columns

    def _reject_cells(self, is_invalid: np.ndarray, column: str, reason: str) -> None:
        if is_invalid.any():
            values = pc.unique(cells.to_text(self.get_cells(column).filter(is_invalid))).to_pylist()
            raise InvalidCellError(f"{self._describe_cells(is_invalid, column)} {reason}", values)

    def _describe_cells(self, mask: np.ndarray, column: str) -> str:
        """The location and text of the first cell in `mask`, and the count of the others."""
        row, other_count = int(mask.argmax()), int(mask.sum()) - 1
        value = cells.to_text(self.get_cells(column)[row : row + 1])[0].as_py()[:60]
        others = f" (and {other_count:,} more)" if other_count else ""
        return f"{self.name}, {self.describe_cell(row, column)}: {value!r}{others}"

    def _clear_codes(self, texts: pa.ChunkedArray, column: str) -> pa.ChunkedArray:
        if not (keys := set(map(normalize_label, self.conventions.get_missing_codes(column)))):
            return texts
        spellings = [text for text in pc.unique(texts).to_pylist() if normalize_label(text) in keys]
        return pc.if_else(pc.is_in(texts, pa.array(spellings, cells.TEXT)), cells.EMPTY, texts)

    def _parse_numbers(self, column: str) -> np.ndarray:
        if column in self._plain_numbers:
            return self._plain_numbers[column].copy()
        raw, unit = self.get_cells(column), self.conventions.get_unit(column)
        decimal = "."
        if unit not in (quantities.TIME_OF_DAY, quantities.DURATION) and notation.has_marks(raw):
            decimal = self.conventions.decimal or self._assume_decimal(column)
        if (numbers := notation.parse_clean_numbers(raw, decimal)) is not None:
            # Inference reads a column several times, and in a wide table each parse is mostly overhead.
            if len(self) * len(self.columns) <= _MAX_CACHED_CELLS:
                self._plain_numbers[column] = numbers.copy()
            return numbers
        texts = notation.normalize_text(cells.to_untyped_text(raw))
        numbers = notation.parse_numbers(texts, decimal)
        rows = np.flatnonzero(np.isnan(numbers) & ~notation.is_in(texts, notation.MISSING))
        unparsed = self._clear_codes(texts.take(rows), column)
        if unit and len(rows):
            distinct = pa.chunked_array([pc.unique(unparsed)])
            values = quantities.parse_quantities(distinct, unit, decimal)
            numbers[rows] = values[pc.index_in(unparsed, distinct).to_numpy()]
        is_invalid = np.zeros(len(numbers), bool)
        is_invalid[rows] = np.isnan(numbers[rows]) & cells.is_nonempty(unparsed)
        if is_invalid.any():
            self._reject_cells(
                is_invalid, column, _explain_number(texts.filter(is_invalid)[:1], unit, decimal)
            )
        return numbers

    def _assume_decimal(self, column: str) -> str:
        # Semicolons separate the cells where the comma is the decimal mark, so 1.234 is ambiguous there.
        marks = ".," if self.conventions.user_dialect.delimiter == ";" else ","
        texts = self._clear_codes(cells.to_untyped_text(self.get_cells(column)), column)
        if (is_ambiguous := cells.match_pattern(texts, _AMBIGUOUS_NUMBER % marks)).any():
            raise InputError(
                f"{self._describe_cells(is_ambiguous, column)} could hold decimals or thousands. "
                "Give the decimal mark with --decimal or data.decimal."
            )
        return "."

    def _resolve_day_first(self, column: str, distinct: pa.ChunkedArray, indexes: np.ndarray) -> bool:
        parts = notation.split_short_dates(distinct)
        if len(parts) and self.conventions.day_first is None:
            is_ambiguous = np.isin(indexes, parts.index[parts["first"] != parts["second"]])
            if is_ambiguous.any():
                raise InputError(
                    f"{self._describe_cells(is_ambiguous, column)} could have the day or the month first. "
                    "Say which with --day-first, --no-day-first or data.day_first."
                )
        return bool(len(parts) and self.conventions.day_first)


def _explain_number(text: pa.ChunkedArray, unit: str | None, decimal: str) -> str:
    """Why a single cell is not a number in `unit`."""
    if unit in (quantities.TIME_OF_DAY, quantities.DURATION):
        return f"is not a {unit.replace('_', ' ')}."
    other_mark = "," if decimal == "." else "."
    if cells.match_pattern(text, notation.NUMBER)[0] or (
        unit and not np.isnan(quantities.parse_quantities(text, unit, other_mark)[0])
    ):
        return f"is not a number with {decimal!r} as the table's decimal mark."
    if unit in (None, quantities.NO_UNIT):
        return "is not a number."
    parts = quantities.split_quantities(text).iloc[0]
    if parts["number"] and parts["unit"]:
        return f"is in {parts['symbol']!r}, but the column is in {unit!r}."
    return f"is not a number in {unit!r}."
