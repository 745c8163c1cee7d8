"""How a source writes its values: decimal mark, order of day and month, missing-value codes and units."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from paretune.config.data import ALL_COLUMNS, Dialect
from paretune.io import notation
from paretune.io.cells import TEXT, Block, is_nonempty, match_pattern, normalize_name, to_untyped_text
from paretune.io.quantities import QUANTITY

_FIRST_WINDOW_ROWS = 2_000


@dataclass
class Conventions:
    """Precedence: an option, then the first rows with evidence, then the fallback; else None.

    The search for evidence starts at the first row whichever chunk asks, so all chunks agree.
    """

    user_dialect: Dialect
    fallback: Dialect
    blocks: Callable[[], Iterable[Block]]

    @cached_property
    def decimal(self) -> str | None:
        if self.user_dialect.decimal:
            return self.user_dialect.decimal
        for window in self._iterate_windows():
            columns = list(filter(notation.has_marks, window))
            margin = sum(map(_count_point_margin, _select_columns(columns, notation.NUMBER)))
            margin = margin or sum(map(_count_quantity_point_margin, _select_columns(columns, QUANTITY)))
            if margin:
                return "." if margin > 0 else ","
        return self.fallback.decimal

    @cached_property
    def day_first(self) -> bool | None:
        if self.user_dialect.day_first is not None:
            return self.user_dialect.day_first
        for columns in self._iterate_windows():
            if margin := sum(map(_count_day_first_margin, _select_columns(columns, notation.DATE))):
                return margin > 0
        return self.fallback.day_first

    @cached_property
    def missing(self) -> dict[str, tuple[str, ...]]:
        """The given and the fallback codes, by normalized column name. Schema inference adds to it."""
        user_codes, fallback_codes = (
            _normalize_keys(self.user_dialect.missing),
            _normalize_keys(self.fallback.missing),
        )
        return {
            key: tuple(dict.fromkeys(user_codes.get(key, ()) + fallback_codes.get(key, ())))
            for key in user_codes | fallback_codes
        }

    @cached_property
    def units(self) -> dict[str, str | None]:
        """By normalized column name. Schema inference adds to it."""
        return {**_normalize_keys(self.fallback.units), **_normalize_keys(self.user_dialect.units)}

    def get_missing_codes(self, column: str) -> tuple[str, ...]:
        """A column's codes add to the table's, but an empty list exempts the column from those."""
        codes = self.missing.get(normalize_name(column))
        return () if codes == () else (codes or ()) + self.missing.get(ALL_COLUMNS, ())

    def get_unit(self, column: str) -> str | None:
        return self.units.get(normalize_name(column))

    def _iterate_windows(self) -> Iterator[list[pa.ChunkedArray]]:
        """Yields the columns of consecutive row ranges of growing size."""
        row_count = _FIRST_WINDOW_ROWS
        for block in self.blocks():
            while len(block):
                yield block[:row_count].cells.columns
                block, row_count = block[row_count:], row_count * 4


def _normalize_keys[Value](by_column: Mapping[str, Value] | None) -> dict[str, Value]:
    return {normalize_name(column): value for column, value in (by_column or {}).items()}


def _select_columns(columns: list[pa.ChunkedArray], pattern: str) -> Iterator[pa.ChunkedArray]:
    """Yields the text of each column in which most cells match `pattern`."""
    for column in columns:
        if column.type != TEXT and not pa.types.is_struct(column.type):
            continue
        texts = to_untyped_text(column)
        sample = notation.normalize_text(texts.filter(is_nonempty(texts))[:200])
        if not notation.may_hold_numbers(sample):
            continue
        sample = sample.filter(~notation.is_in(sample, notation.MISSING))
        if 2 * match_pattern(sample, pattern).sum() > len(sample):
            yield notation.normalize_text(texts)


def _count_point_margin(texts: pa.ChunkedArray) -> int:
    """How many more cells are numbers with a decimal point than with a decimal comma."""
    point, comma = (int(match_pattern(texts, notation.make_number_pattern(mark)).sum()) for mark in ".,")
    return point - comma


def _count_quantity_point_margin(texts: pa.ChunkedArray) -> int:
    texts = texts.filter(match_pattern(texts, QUANTITY) & ~match_pattern(texts, notation.NUMBER))
    if not len(texts):
        return 0
    numbers = pc.struct_field(pc.extract_regex(texts, f"^{QUANTITY}$"), "number")
    # Where $ and £ precede the number, the decimal mark is a point: $1,234 is not ambiguous.
    return _count_point_margin(numbers) or int(match_pattern(texts, r"[(-]?[$£¥₹] ?\d+,\d{3}.*").sum())


def _count_day_first_margin(texts: pa.ChunkedArray) -> int:
    if notation.are_dotted_times(texts):
        return 0
    parts = notation.split_short_dates(texts)
    return int((parts["first"] > 12).sum() - (parts["second"] > 12).sum())
