"""Reads a file, a DataFrame or arrays in chunks, the way that a model's training table was read."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from paretune.config.data import Dialect
from paretune.data.inputs import make_input
from paretune.data.sources import Columns, TableLike
from paretune.errors import InputError
from paretune.io.cells import Block
from paretune.io.layout import find_totals_label
from paretune.io.reading import read_chunks
from paretune.storage.records import ModelCard

_MAX_CHUNK_ROWS = 65_536
_MAX_CHUNK_CELLS = 4_000_000
_MAX_LISTED_COLUMNS = 20


def read_input_chunks(card: ModelCard, source: TableLike | np.ndarray, dialect: Dialect) -> Iterator[Columns]:
    """Yield every record of `source`. `dialect` overrides detection, and the card's dialect resolves ambiguities."""
    fallback = card.dialect.model_copy(update={"columns": tuple(column.name for column in card.inputs)})
    if not isinstance(source, str | Path | pd.DataFrame | Mapping):
        source = _name_array_columns(card, np.asarray(source))
    if isinstance(source, Mapping):
        yield Columns.read(source, dialect, fallback)
        return
    cells_per_row = len(card.inputs) + sum(len(head.labels) + 1 for head in card.heads)
    chunk_size = min(_MAX_CHUNK_ROWS, _MAX_CHUNK_CELLS // cells_per_row + 1)
    for table in read_chunks(
        Path(source) if isinstance(source, str) else source, dialect, chunk_size, fallback
    ):
        yield Columns([table])


def read_model_inputs(card: ModelCard, chunk: Columns) -> dict[str, np.ndarray]:
    """Return the arrays that the model takes, by column name."""
    if missing := [column.name for column in card.inputs if not chunk.has_column(column.name)]:
        raise InputError(f"{chunk.name} lacks columns that the model needs: {_format_names(missing)}.")
    chunk = _clear_totals_label(card, chunk)
    return {column.name: make_input(column).read_values(chunk) for column in card.inputs}


def _clear_totals_label(card: ModelCard, chunk: Columns) -> Columns:
    """A row of totals is a record like any other, but its label is missing where a number is expected."""
    table = chunk.tables[0]
    cells = table.block.cells
    if (index := find_totals_label(cells)) is None:
        return chunk
    table.notes.append(
        f"Predicted {table.unit} {table.block.lines[-1]} too, which looks like a row of totals."
    )
    numeric = [chunk.find_column(column.name) for column in card.inputs if make_input(column).is_numeric]
    if table.columns[index] not in numeric:
        return chunk
    column = pa.chunked_array([*cells.column(index)[:-1].chunks, pa.nulls(1, cells.column(index).type)])
    block = Block(cells.set_column(index, table.columns[index], column), table.block.lines)
    return Columns([dataclasses.replace(table, block=block)], chunk.arrays)


def _name_array_columns(card: ModelCard, array: np.ndarray) -> TableLike:
    names = [column.name for column in card.inputs]
    if array.dtype.names:
        return pd.DataFrame(array)
    if len(names) == 1 and array.ndim and (array.ndim == 1 or array.shape[1:] == card.inputs[0].shape):
        return {names[0]: array}
    if array.shape[1:] != (len(names),):
        raise InputError(
            f"The array has shape {array.shape}, but the model needs (rows, {len(names)}), with the columns "
            f"in this order: {_format_names(names)}. A DataFrame or a dict of arrays is matched by name."
        )
    return pd.DataFrame(array, columns=names)


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_COLUMNS
    listing = ", ".join(map(repr, names[:_MAX_LISTED_COLUMNS]))
    return f"{listing} and {omitted_count:,} more" if omitted_count > 0 else listing
