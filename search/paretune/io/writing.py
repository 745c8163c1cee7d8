"""Streams Arrow tables into a CSV, TSV, Parquet or xlsx file, chosen by the file's name."""

import io
import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from paretune.errors import InputError, translate_disk_errors
from paretune.io.cells import TEXT, to_text
from paretune.io.files import FORMULA_PATTERN, SIGNED_NUMBER_PATTERN, escape_formula, replace_atomically

type FileFormat = Literal["csv", "tsv", "parquet", "xlsx"]

_FORMATS: dict[str, FileFormat] = {".csv": "csv", ".txt": "csv", "": "csv", ".tsv": "tsv", ".xlsx": "xlsx"}
_FORMATS |= {".parquet": "parquet", ".pq": "parquet", ".csv.gz": "csv", ".tsv.gz": "tsv"}
_MAX_XLSX_DIGITS = 15


def get_file_format(path: Path) -> FileFormat:
    suffix = "".join(path.suffixes[-2 if _is_gzip(path) else -1 :]).lower()
    if suffix not in _FORMATS:
        raise InputError(
            f"Cannot write {path}: the name must end in .csv, .tsv, .csv.gz, .tsv.gz, .parquet or .xlsx."
        )
    return _FORMATS[suffix]


def write_chunks(chunks: Iterator[pa.Table], path: Path) -> None:
    """Write one or more `chunks` of the same schema. The file appears only when it is complete."""
    file_format, first = get_file_format(path), next(chunks)
    chunks = itertools.chain([first], chunks)
    with (
        translate_disk_errors(path),
        replace_atomically(path) as partial_path,
        partial_path.open("wb") as file,
    ):
        if file_format == "parquet":
            with pq.ParquetWriter(file, first.schema) as writer:
                for chunk in chunks:
                    writer.write_table(chunk)
        elif file_format == "xlsx":
            file.write(_format_workbook(chunks, first.column_names, path.name))
        else:
            delimiter = "\t" if file_format == "tsv" else ","
            with pa.output_stream(file, compression="gzip" if _is_gzip(path) else None) as stream:
                for chunk in chunks:
                    options = pyarrow.csv.WriteOptions(include_header=chunk is first, delimiter=delimiter)
                    pyarrow.csv.write_csv(_prepare_csv(chunk), stream, options)


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _prepare_csv(chunk: pa.Table) -> pa.Table:
    columns = [_escape_formulas(column) for column in chunk.columns]
    if len(columns) == 1 and columns[0].null_count:  # readers skip an empty line, but not ""
        columns = [to_text(columns[0])]
    return pa.table(columns, names=[escape_formula(name) for name in chunk.column_names])


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The vectorized `escape_formula`."""
    if column.type not in (pa.string(), TEXT):
        return column
    is_formula = pc.match_substring_regex(column, FORMULA_PATTERN)
    if not pc.any(is_formula).as_py():
        return column
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(column, SIGNED_NUMBER_PATTERN))
    return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)


def _format_workbook(chunks: Iterator[pa.Table], names: list[str], file_name: str) -> bytes:
    """Strings are stored as strings, so they need no escaping."""
    import xlsxwriter

    buffer = io.BytesIO()
    rows = (row for chunk in chunks for row in zip(*map(_to_xlsx_values, chunk.columns), strict=True))
    with (
        tempfile.TemporaryDirectory() as directory,
        xlsxwriter.Workbook(
            buffer, {"constant_memory": True, "tmpdir": directory, "use_zip64": True}
        ) as workbook,
    ):
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        for row_index, row in enumerate(itertools.chain([names], rows)):
            for column_index, value in enumerate(row):
                write = sheet.write_string if isinstance(value, str) else sheet.write
                if write(row_index, column_index, value):
                    raise InputError(
                        f"Cannot write row {row_index + 1:,} of {file_name}: a sheet holds 1,048,576 rows, 16,384 "
                        "columns and 32,767 characters in a cell. Write a .csv or .parquet file instead."
                    )
    return buffer.getvalue()


def _to_xlsx_values(column: pa.ChunkedArray) -> list[object]:
    if pa.types.is_floating(column.type):
        # Through text, so that a float32 of 0.1 does not become 0.10000000149.
        values = column.cast(TEXT).cast(pa.float64()).to_pylist()
        return [value if value is not None and math.isfinite(value) else None for value in values]
    if pa.types.is_integer(column.type):
        return [
            str(value) if abs(value or 0) >= 10**_MAX_XLSX_DIGITS else value for value in column.to_pylist()
        ]
    is_native = column.type in (pa.bool_(), pa.string(), TEXT)
    return [
        None if value == "" else value for value in (column if is_native else to_text(column)).to_pylist()
    ]
