"""Parquet files and DataFrames, whose columns come with names and types."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from paretune.config.data import Dialect
from paretune.io import limits
from paretune.io.cells import TEXT, Block, format_value, make_table, to_column
from paretune.io.header import Header, TableSource, clean_names

_BATCH_CELLS = 1_000_000


def open_frame(frame: pd.DataFrame, dialect: Dialect) -> TableSource:
    name = "The DataFrame"
    header = Header(clean_names(name, [format_value(label) for label in frame.columns]))
    columns = [_convert_series(series) for _, series in frame.items()]
    block = Block(make_table(columns), np.arange(len(frame)))
    return TableSource(name, "row", header, dialect, lambda: iter([block]), has_layout=False)


def open_parquet(path: Path, dialect: Dialect, *, is_streaming: bool) -> TableSource:
    if not is_streaming:
        _check_unpacked_size(path)
    header = Header(clean_names(path.name, pq.read_schema(path).names))

    def read_blocks() -> Iterator[Block]:
        row_count = 0
        for batch in _read_batches(path):
            columns = [_normalize_type(column) for column in batch.columns]
            yield Block(make_table(columns), np.arange(len(batch)) + row_count + 1)
            row_count += len(batch)

    return TableSource(path.name, "row", header, dialect, read_blocks, has_layout=False)


def _check_unpacked_size(path: Path) -> None:
    metadata = pq.read_metadata(path)
    limits.check_shape(path.name, metadata.num_rows, metadata.num_columns)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    cell_count = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
    limits.check(path.name, "cells", cell_count)
    limits.check(path.name, "bytes when unpacked", sum(group.total_byte_size for group in groups))
    # The recorded size counts a string once, however many rows repeat it.
    size = 0
    for batch in _read_batches(path, only_text=True):
        size += sum(map(_count_text_bytes, batch.columns))
        limits.check(path.name, "bytes when unpacked", size)


def _read_batches(path: Path, only_text: bool = False) -> Iterator[pa.RecordBatch]:
    schema = pq.read_schema(path)
    text_columns = [field.name for field in schema if _is_text(getattr(field.type, "value_type", field.type))]
    with pq.ParquetFile(path, read_dictionary=text_columns, pre_buffer=False, buffer_size=1 << 16) as file:
        batch_size = min(65_536, max(1_000, _BATCH_CELLS // len(schema)))
        yield from file.iter_batches(batch_size, columns=text_columns if only_text else None)


def _is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def _count_text_bytes(column: pa.Array) -> int:
    if not pa.types.is_dictionary(column.type):
        return column.nbytes
    return pc.sum(pc.binary_length(column.dictionary).take(column.indices), min_count=0).as_py()


def _convert_series(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.CategoricalDtype | pd.PeriodDtype | pd.IntervalDtype | pd.SparseDtype):
        series = series.astype(object)
    if series.dtype == object or series.dtype.kind == "c":
        return to_column(series.tolist())
    return _normalize_type(pa.array(series))


def _normalize_type(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return _normalize_type(column.dictionary).take(column.indices)
    if pa.types.is_nested(column.type):
        return pa.array([format_value(value) for value in column.to_pylist()], TEXT)
    if pa.types.is_duration(column.type):
        return pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"), from_pandas=True)
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    return column.cast(TEXT) if column.type in (pa.string(), pa.string_view(), pa.null()) else column
