"""Reads a file or a DataFrame as a `Table`, whole or in chunks."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from paretune.config.data import Dialect
from paretune.errors import InputError
from paretune.io import delimited, limits, typed, workbook
from paretune.io.cells import Block
from paretune.io.conventions import Conventions
from paretune.io.header import TableSource
from paretune.io.layout import read_data_blocks
from paretune.io.table import Table

_DEFAULT = Dialect()
_READ_ERRORS = (OSError, EOFError, zlib.error, zipfile.BadZipFile, CalamineError, pa.ArrowInvalid)


def read_table(
    source: Path | pd.DataFrame, dialect: Dialect = _DEFAULT, fallback: Dialect | None = None
) -> Table:
    """Read a whole table.

    Args:
        source: A CSV, TSV, gzip, xlsx, xls or Parquet file, or a DataFrame.
        dialect: The user's options, which override detection.
        fallback: The dialect of the training table. Its code page, decimal mark and date order apply
            where `source` is ambiguous. Its `columns` identify the header of a single-column file.
    """
    opened = _open_source(source, dialect, fallback or _DEFAULT, is_streaming=False)
    blocks, notes, row_count = [], list(opened.header.notes), 0
    for block in _read_blocks(opened, notes, keep_records=False):
        blocks.append(block)
        row_count += len(block)
        limits.check_shape(opened.name, row_count, block.cells.num_columns)
    data = Block.concatenate(blocks)
    conventions = Conventions(opened.dialect, fallback or _DEFAULT, lambda: [data])
    return Table(opened.name, notes, opened.unit, data, conventions)


def read_chunks(
    source: Path | pd.DataFrame, dialect: Dialect, chunk_size: int, fallback: Dialect | None = None
) -> Iterator[Table]:
    """Read a table of any length as tables of `chunk_size` rows; the last may be shorter.

    Unlike `read_table`, this keeps every record, even an empty one or a row of totals. The chunks share
    one list of notes, which is complete after the last chunk.
    """
    opened = _open_source(source, dialect, fallback or _DEFAULT, is_streaming=True)
    notes = list(opened.header.notes)
    conventions = Conventions(
        opened.dialect, fallback or _DEFAULT, lambda: _read_blocks(opened, [], keep_records=True)
    )
    pending: list[Block] = []
    for block in _read_blocks(opened, notes, keep_records=True):
        pending.append(block)
        while sum(map(len, pending)) >= chunk_size:
            data = Block.concatenate(pending)
            yield Table(opened.name, notes, opened.unit, data[:chunk_size], conventions)
            pending = [data[chunk_size:]]
    if any(pending):
        yield Table(opened.name, notes, opened.unit, Block.concatenate(pending), conventions)


def _open_source(
    source: Path | pd.DataFrame, dialect: Dialect, fallback: Dialect, *, is_streaming: bool
) -> TableSource:
    """`is_streaming` lifts the limits on the total size, as the rows are not all held in memory."""
    if isinstance(source, pd.DataFrame):
        return typed.open_frame(source, dialect)
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")
    with _translate_read_errors(path.name):
        with path.open("rb") as stream:
            signature = stream.read(4)
        if signature in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            return workbook.open_workbook(path, dialect)
        if signature == b"PAR1" and path.suffix.lower() not in (".csv", ".tsv"):
            return typed.open_parquet(path, dialect, is_streaming=is_streaming)
        return delimited.open_delimited(path, dialect, fallback, is_streaming=is_streaming)


def _read_blocks(source: TableSource, notes: list[str], *, keep_records: bool) -> Iterator[Block]:
    with _translate_read_errors(source.name):
        yield from read_data_blocks(source, notes, keep_records=keep_records)


@contextmanager
def _translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {getattr(error, 'encoding', 'Unicode')} text. If it is a table, give its "
            "encoding with --encoding or data.encoding, such as cp1252."
        ) from None
    except _READ_ERRORS as error:
        raise InputError(f"{name} cannot be read as a table: {error}") from None
