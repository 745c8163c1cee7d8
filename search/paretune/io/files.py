"""Atomic file replacement, and CSV text in which no cell is a spreadsheet formula."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial"

# A spreadsheet evaluates a cell that starts with =, +, - or @ and has an operand, unless it is a number.
FORMULA_PATTERN = r"^[\t\r\n]*(?:=[\s\S]|[+\-@][\s+\-@=/*.,()]*[^\s+\-@=/*.,()])"
SIGNED_NUMBER_PATTERN = r"^[+-][0-9.,]+(?:[eE][+-]?[0-9]+)?%?$"


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, so a kill leaves the old or the new file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    try:
        yield partial_path
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with replace_atomically(path) as partial_path:
        partial_path.write_bytes(content.encode() if isinstance(content, str) else content)


def format_csv_rows(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def format_csv_table(rows: Sequence[Mapping[str, object]]) -> str:
    """Format a header and `rows`, which all have the same keys."""
    return format_csv_rows([list(rows[0]), *(list(row.values()) for row in rows)]) if rows else ""


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it."""
    is_formula = re.match(FORMULA_PATTERN, text) and not re.match(SIGNED_NUMBER_PATTERN, text)
    return f"'{text}" if is_formula else text
