"""Header detection, and the interface that the reader of each file format implements."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from paretune.config.data import Dialect
from paretune.errors import InputError
from paretune.io import limits, notation
from paretune.io.cells import Block

_SAMPLE_ROWS = 60
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?|__index_level_\d+__)?")
VALUE = re.compile(f"{notation.NUMBER}|{notation.DATE}")

type Row = tuple[int, list[str]]  # its number in the file, and its cells


@dataclass(frozen=True)
class Header:
    names: list[str]  # one for each column; "" where a column is unnamed
    line: int = 0  # the data starts below it
    field_count: int = 0  # of most rows; trailing delimiters make it differ from len(names)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TableSource:
    name: str
    unit: str  # "line" or "row"
    header: Header
    dialect: Dialect
    read_blocks: Callable[[], Iterator[Block]]  # restarts at every call
    has_layout: bool = True  # whether it may hold titles, blank rows, totals and footnotes


def find_header(name: str, unit: str, all_rows: Iterable[Row], dialect: Dialect) -> Header:
    """Find the header among the first rows that are not blank."""
    stripped = ((line, [cell.strip() for cell in row]) for line, row in all_rows)
    candidates = (row for row in stripped if any(row[1]) and row[0] >= (dialect.header or 0))
    rows = list(itertools.islice(candidates, _SAMPLE_ROWS))
    if dialect.header and not (rows and rows[0][0] == dialect.header):
        raise InputError(f"{name} has nothing on {unit} {dialect.header} (--header or data.header).")
    if not rows:
        raise InputError(f"{name} is empty.")
    field_count = statistics.mode([len(row) for _, row in rows if len(row) > 1] or [1])
    if dialect.columns or dialect.header:
        names = _check_declared_names(name, dialect.columns, rows) if dialect.columns else rows[0][1]
        return Header(clean_names(name, names), dialect.header or 0, field_count)
    start = _find_header_index(rows)
    line, names = rows[start]
    if _is_data(names, [row for _, row in rows[start + 1 :]]):
        raise InputError(
            f"{name} has no header: {unit} {line} holds values, not names. Name the columns with --columns "
            f"or data.columns, or give the {unit} that names them with --header or data.header."
        )
    notes = [f"Took {unit} {line} as the header, and left out the text above it."] if start else []
    if _is_units_row([row for _, row in rows[start + 1 :]]) and rows[start + 1][0] == line + 1:
        line += 1
        notes.append(f"Left out {unit} {line}, which holds units or descriptions and no values.")
    return Header(clean_names(name, names), line, field_count, notes)


def clean_names(name: str, names: Sequence[str]) -> list[str]:
    names = ["" if _UNNAMED.fullmatch(cell.strip()) else cell.strip() for cell in names]
    limits.check(name, "columns", len(names))
    duplicates = [cell for cell, count in Counter(names).items() if cell and count > 1]
    if duplicates:
        raise InputError(f"{name} has duplicate column names: {duplicates[0]!r} appears more than once.")
    if not any(names):
        raise InputError(f"{name} has no column with a name.")
    return names


def _find_nonempty(row: Sequence[str]) -> set[int]:
    return {index for index, cell in enumerate(row) if cell}


def _check_declared_names(name: str, names: Sequence[str], rows: Sequence[Row]) -> list[str]:
    indices = set().union(*(_find_nonempty(row) for _, row in rows))
    if not max(indices) < len(names) <= max(len(row) for _, row in rows):
        raise InputError(
            f"{name} has {max(indices) + 1} columns, but --columns or data.columns names {len(names)}."
        )
    return list(names)


def _find_header_index(rows: Sequence[Row]) -> int:
    """A title, a comment or a row of group names spans few of the columns that the data fills."""
    counts = Counter(index for _, row in rows[len(rows) // 2 :] for index in _find_nonempty(row))
    max_count = max(counts.values())
    body = {index for index, count in counts.items() if 4 * count > max_count}
    required = body - {min(body)} or body  # an index column has no name
    spanning = [
        index
        for index, (_, row) in enumerate(rows)
        if 2 * len(_find_nonempty(row) & required) > len(required)
    ]
    first = spanning[0] if spanning else 0
    if required <= _find_nonempty(rows[first][1]) and not _has_values(rows[first][1]):
        return first
    # In a narrow table, lines such as "Exported, 2024-05-01" span it too. A blank line separates them.
    for index in spanning[1:10]:
        (previous_line, _), (line, row) = rows[index - 1 : index + 1]
        next_rows = rows[index + 1 : index + 2]
        if line > previous_line + 1 and body <= _find_nonempty(row) and not _has_values(row) and next_rows:
            return index if _has_values(next_rows[0][1]) else first
    return first


def _has_values(row: Sequence[str]) -> bool:
    return any(VALUE.fullmatch(cell) for cell in row)


def _is_data(names: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Names may be numbers, but a header has a word above at least one column of numbers or dates."""
    values = [cell for cell in names if VALUE.fullmatch(cell)]
    if not values or _are_numbered(values):
        return False
    words = [
        index
        for index, cell in enumerate(names)
        if cell.lower() not in notation.MISSING and not VALUE.fullmatch(cell)
    ]
    return not any(_has_values(row[index : index + 1]) for index in words for row in body[:5])


def _is_units_row(body: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has no value, and has words above numeric columns that hold nothing else."""
    if len(body) < 3 or _has_values(body[0]):
        return False
    columns = [
        [row[index] for row in body[1:] if index < len(row) and row[index].lower() not in notation.MISSING]
        for index, cell in enumerate(body[0])
        if cell.lower() not in notation.MISSING
    ]
    numeric_count = sum(bool(cells) and all(map(VALUE.fullmatch, cells)) for cells in columns)
    is_quantity = any(re.match(r"[<>~≤≥]? ?\d", cell) for cell in body[0])
    return len(body[0]) > 1 and not is_quantity and numeric_count >= max(min(len(columns), 2), 1)


def _are_numbered(names: Sequence[str]) -> bool:
    """pandas numbers columns from 0, and wide tables by year."""
    first = int(names[0]) if re.fullmatch(r"0|(19|20)\d\d", names[0]) else None
    return first is not None and len(names) > 1 and names == [str(first + n) for n in range(len(names))]
