"""Removes what lies below the header but is not data: unnamed columns, blank rows, totals and footnotes."""

import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from paretune.errors import InputError
from paretune.io import notation
from paretune.io.cells import TEXT, Block, is_nonempty, make_table, to_text
from paretune.io.header import VALUE, TableSource

_TAIL_CELLS = 1_000_000  # held back: only the end of the file shows which rows are the last
_FOOTNOTE_ROWS, _FOOTNOTE_COLUMNS = 100, 100  # the region that is searched for footnotes
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_MARKED = re.compile(r"(?is)(foot)?notes?|sources?|([#*†‡©]|[(\[]\w[)\]] |[^\d:]+:( |$)).*")


def read_data_blocks(source: TableSource, notes: list[str], *, keep_records: bool) -> Iterator[Block]:
    """Yield the data of `source` under its column names, and append to `notes` what is left out.

    With `keep_records`, a record of empty cells and a row of totals are data.
    """
    names = source.header.names
    named = [index for index, name in enumerate(names) if name]
    unnamed = [index for index, name in enumerate(names) if not name]
    is_empty = True
    for block in filter(len, _read_body(source, notes, keep_records)):
        _check_width(source, block)
        for index in list(unnamed):
            if (is_used := is_nonempty(to_text(block.cells.column(index)))).any():
                unnamed.remove(index)
                location = f"{source.unit} {block.lines[is_used.argmax()]}"
                note = f"Left out column {index + 1}, which has no name but a value on {location}."
                notes.append("Left out the unnamed index column." if index < named[0] else note)
        is_empty = False
        yield Block(block.cells.select(named).rename_columns([names[index] for index in named]), block.lines)
    if is_empty:
        raise InputError(f"{source.name} has column names but no rows.")


def find_totals_label(cells: pa.Table) -> int | None:
    """Return the index of the column with "Total" if the last row is that word, once, and then numbers."""
    texts = [to_text(column[-1:])[0].as_py() for column in cells.columns]
    indices = [index for index, text in enumerate(texts) if text]
    if len(indices) < 2 or not _TOTAL.fullmatch(texts[indices[0]]):
        return None
    is_label = notation.is_in(to_text(cells.column(indices[0])[:-1]), [texts[indices[0]].lower()]).any()
    has_only_numbers = all(re.fullmatch(notation.NUMBER, texts[index]) for index in indices[1:])
    return indices[0] if has_only_numbers and not is_label else None


def _read_body(source: TableSource, notes: list[str], keep_records: bool) -> Iterator[Block]:
    if not source.has_layout:
        yield from source.read_blocks()
        return
    names = source.header.names
    # A row that has only its index is a record. A value right of the header is an error, not a blank.
    ignored = [index for index in range(len(names)) if not any(names[index:])]
    pending = Block(make_table([pa.array([], TEXT)] * len(names)), np.arange(0))
    for block in source.read_blocks():
        block = block[int(np.searchsorted(block.lines, source.header.line, side="right")) :]
        if len(names) > 1 and not keep_records:
            block = block.filter(~_find_blank_rows(block, ignored))
        pending = Block.concatenate([pending, block]) if source.unit == "line" else block
        tail_start = _count_rows_before_blanks(pending, ignored) - _TAIL_CELLS // len(names) - _FOOTNOTE_ROWS
        if tail_start > 0:
            yield pending[:tail_start]
            pending = pending[tail_start:]
    end = _count_rows_before_blanks(pending, ignored)
    if len(names) > 1 and (start := _find_footnotes(pending[:end], keep_records)) is not None:
        notes.append(f"Left out the notes below the table, from {source.unit} {pending.lines[start]} on.")
        end = _count_rows_before_blanks(pending[:start], ignored)
    elif keep_records and len(names) > 1 and not ignored:
        end = len(pending)  # only beside unnamed empty columns are the last empty rows a sheet's padding
    if not keep_records and end > 1 and find_totals_label(pending[:end].cells) is not None:
        end -= 1
        notes.append(f"Left out the totals on {source.unit} {pending.lines[end]}.")
    yield pending[:end]


def _check_width(source: TableSource, block: Block) -> None:
    width = len(source.header.names)
    for index in reversed(range(width, block.cells.num_columns)):
        if (is_used := is_nonempty(to_text(block.cells.column(index)))).any():
            raise InputError(
                f"{source.name}, line {block.lines[is_used.argmax()]} has {index + 1} cells, but the header "
                f"has {width}. Check its quotes, or give the delimiter with --delimiter or data.delimiter."
            )


def _find_blank_rows(block: Block, ignored: list[int]) -> np.ndarray:
    """Return a mask of the rows with no value outside the `ignored` columns."""
    is_blank = np.ones(len(block), dtype=bool)
    for index, column in enumerate(block.cells.columns):
        if not is_blank.any():
            break
        if index not in ignored:
            is_blank[is_blank] = ~is_nonempty(to_text(column.filter(is_blank) if index else column))
    return is_blank


def _count_rows_before_blanks(block: Block, ignored: list[int]) -> int:
    if len(block) and not _find_blank_rows(block[-1:], ignored)[0]:
        return len(block)
    return len(np.trim_zeros(~_find_blank_rows(block, ignored), "b"))


def _find_footnotes(block: Block, keep_records: bool) -> int | None:
    """Return the index of the first footnote below the last row that is mostly filled with data.

    A sparse record must not match, so a footnote needs two of: text in a numeric or date column, a marker
    such as "Source:" that the column's other cells lack, a blank row above it, and being a phrase alone in
    its row. With `keep_records`, a marked phrase alone is not enough: it may be a text input.
    """
    tail = block[-_FOOTNOTE_ROWS:]
    texts = [to_text(column).to_pylist() for column in tail.cells.columns[:_FOOTNOTE_COLUMNS]]
    rows = list(zip(*texts, strict=True))
    counts = np.array([sum(map(bool, row)) for row in rows])
    is_dense = 2 * counts > counts.max(initial=0)
    columns = list(zip(*itertools.compress(rows, is_dense), strict=True))
    present = [[cell for cell in column if cell.lower() not in notation.MISSING] for column in columns]
    numeric = [index for index, cells in enumerate(present) if 2 * _count_matches(VALUE, cells) > len(cells)]
    follows_blank = np.append(False, (np.diff(tail.lines) > 1) | (counts[:-1] == 0))
    if follows_blank[is_dense].sum() > 1 + is_dense.sum() // 10:  # double spacing, or multi-line cells
        follows_blank[:] = False
    start = None
    for index in np.flatnonzero(counts)[:0:-1]:
        row = rows[index]
        value_count = _count_matches(VALUE, [row[i] for i in numeric])
        if 2 * value_count > len(numeric) or (not numeric and is_dense[index]):
            break
        column_index, text = next((i, cell) for i, cell in enumerate(row) if cell)
        is_word = not VALUE.fullmatch(text) and text.lower() not in notation.MISSING
        is_text_in_numeric_column = is_word and column_index in numeric
        has_marker = bool(_MARKED.fullmatch(text)) and _count_matches(_MARKED, columns[column_index]) < 3
        is_separated = bool(follows_blank[index])
        is_isolated = bool(
            counts[index] == 1 and " " in text and (is_text_in_numeric_column or not keep_records)
        )
        if (
            is_text_in_numeric_column or has_marker
        ) and is_text_in_numeric_column + has_marker + is_separated + is_isolated >= 2:
            start = len(block) - len(tail) + int(index)
    return start


def _count_matches(pattern: re.Pattern[str], cells: Iterable[str]) -> int:
    return sum(bool(pattern.fullmatch(cell)) for cell in cells)
