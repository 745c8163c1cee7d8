"""One sheet of an xlsx or xls workbook."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from paretune.config.data import Dialect
from paretune.errors import InputError, suggest_spelling
from paretune.io import limits
from paretune.io.cells import Block, format_value, make_table, normalize_name, to_column
from paretune.io.header import TableSource, find_header

_CELL = re.compile(rb'[<:]c [^>]*?r="([A-Z]+)(\d+)"[^>/]*>')
_SHARED_STRING = re.compile(rb't="s"[^>]*>\s*<(?:\w+:)?v>(\d+)')


def open_workbook(path: Path, dialect: Dialect) -> TableSource:
    if zipfile.is_zipfile(path):
        _check_unpacked_size(path)
    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
        sheet, notes = _choose_sheet(path.name, workbook, dialect.sheet)
        rows: Sequence[Sequence[object]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    text_rows = ((number, [format_value(value) for value in row]) for number, row in enumerate(rows, 1))
    header = find_header(path.name, "row", text_rows, dialect)
    header.notes.extend(notes)
    body = rows[header.line :]
    columns = [to_column([row[index] for row in body]) for index in range(len(header.names))]
    block = Block(make_table(columns), np.arange(len(body)) + header.line + 1)
    return TableSource(path.name, "row", header, dialect, lambda: iter([block]))


def _choose_sheet(
    name: str, workbook: CalamineWorkbook, requested: str | None
) -> tuple[CalamineSheet, list[str]]:
    if requested is not None:
        sheet_name = _find_sheet_name(name, workbook.sheet_names, requested)
        return workbook.get_sheet_by_name(sheet_name, load_merged_cells=False), []
    sheets = [
        workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise InputError(f"{name} is empty.")
    # A cover sheet or a few notes are far smaller than the data.
    largest = max(sheet.height * sheet.width for sheet in sheets)
    tables = [sheet for sheet in sheets if 4 * sheet.height * sheet.width > largest]
    if len(tables) > 1:
        listing = ", ".join(repr(sheet.name) for sheet in tables)
        raise InputError(f"{name} has tables on the sheets {listing}. Choose one with --sheet or data.sheet.")
    note = f"Read the largest sheet, {tables[0].name!r}; --sheet or data.sheet chooses another."
    return tables[0], [note] if len(sheets) > 1 else []


def _find_sheet_name(name: str, names: list[str], requested: str) -> str:
    names_by_key = {str(number): sheet for number, sheet in enumerate(names, 1)}
    names_by_key |= {normalize_name(sheet): sheet for sheet in names}
    if normalize_name(requested) not in names_by_key:
        hint = suggest_spelling(requested, names) or f" Its sheets are {', '.join(map(repr, names))}."
        raise InputError(f"{name} has no sheet {requested!r} (--sheet or data.sheet).{hint}")
    return names_by_key[normalize_name(requested)]


def _check_unpacked_size(path: Path) -> None:
    """Calamine fills the rectangle around a sheet's cells, and copies a shared string into each."""
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        limits.check(path.name, "bytes when unpacked", size)
        shared = b"".join(archive.read(part) for part in archive.namelist() if "sharedStrings" in part)
        lengths = dict(enumerate(map(len, re.split(rb"<(?:\w+:)?si\b", shared)[1:])))
        cell_count = 0
        for part in archive.namelist():
            height = width = 0
            for xml in _read_part(archive, part) if "worksheets/" in part else ():
                references = _CELL.findall(xml)
                height = max([height, *(int(row) for _, row in references)])
                width = max([width, *map(_parse_column_number, {letters for letters, _ in references})])
                size += sum(lengths.get(int(index), 0) for index in _SHARED_STRING.findall(xml))
                limits.check(path.name, "cells in its sheets", cell_count + height * width)
                limits.check(path.name, "bytes when unpacked", size)
            cell_count += height * width


def _read_part(archive: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    with archive.open(part) as stream:
        overlap = b""
        while chunk := stream.read(1 << 22):
            yield overlap + chunk
            overlap = chunk[-100:]


def _parse_column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**exponent for exponent, letter in enumerate(reversed(letters)))
