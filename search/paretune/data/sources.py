"""One or more tables, and their array columns, as one sequence of rows."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from paretune.config.data import ALL_COLUMNS, Dialect
from paretune.errors import InputError
from paretune.io import cells
from paretune.io.cells import normalize_name, unify_labels
from paretune.io.reading import read_table
from paretune.io.table import Table

type TableLike = str | Path | pd.DataFrame | Mapping[str, Any]

ROW_INDEX_COLUMN = "(row)"  # stands in for the table where a dict holds only multidimensional arrays


class Columns:
    """The first table gives the column names. `arrays` span the rows of all tables."""

    def __init__(self, tables: Sequence[Table], arrays: Mapping[str, np.ndarray] | None = None) -> None:
        self.tables = tables
        self.arrays = dict(arrays or {})
        self.name = tables[0].name
        self.names = [*tables[0].columns, *self.arrays]

    @classmethod
    def read(cls, source: TableLike, dialect: Dialect, fallback: Dialect | None = None) -> Self:
        """`fallback` is the dialect of the training table."""
        if not isinstance(source, Mapping):
            source = source if isinstance(source, pd.DataFrame) else Path(source)
            return cls([read_table(source, dialect, fallback)])
        arrays = {str(name): np.asarray(values) for name, values in source.items()}
        lengths = {name: len(values) if values.ndim else 0 for name, values in arrays.items()}
        if len(set(lengths.values())) != 1 or not all(lengths.values()):
            raise InputError(f"The arrays must all have the same number of rows, but have {lengths}.")
        flat = {name: values.ravel() for name, values in arrays.items() if values.size == len(values)}
        frame = pd.DataFrame(flat or {ROW_INDEX_COLUMN: np.arange(max(lengths.values()))})
        blocks = {name: values for name, values in arrays.items() if name not in flat}
        return cls([read_table(frame, dialect, fallback)], blocks)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        arrays = parts[0].arrays
        for part in parts[1:]:
            for name, values in arrays.items():
                if name not in part.arrays or part.arrays[name].shape[1:] != values.shape[1:]:
                    raise InputError(
                        f"{part.name} needs the array {name!r}, of row shape {values.shape[1:]}."
                    )
        if len(parts) > 1:
            arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in arrays}
        return cls([table for part in parts for table in part.tables], arrays)

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def select_tables(self, name: str) -> Columns:
        """The tables that have this column. A held-out table may lack one that is ignored."""
        if len(self.tables) == 1:
            return self
        return Columns([table for table in self.tables if table.has_column(name)])

    def get_unit(self, name: str) -> str | None:
        return self.tables[0].conventions.get_unit(name)

    def set_unit(self, name: str, unit: str | None) -> None:
        for table in self.tables:
            table.conventions.units[normalize_name(name)] = unit

    def add_missing_codes(self, name: str, codes: Sequence[str]) -> None:
        key = normalize_name(name)
        for table in self.tables if codes else ():
            table.conventions.missing[key] = (*table.conventions.missing.get(key, ()), *codes)

    def detects_missing_codes(self, name: str) -> bool:
        """False where `data.missing` is an empty list, for the column or for the table."""
        missing = self.tables[0].conventions.missing
        return () not in (missing.get(normalize_name(name)), missing.get(ALL_COLUMNS))

    def get_column_formats(self) -> dict[str, Any]:
        """The dialect fields `missing` and `units`, with both what was given and what was detected."""
        conventions = self.tables[0].conventions
        keys = {name: normalize_name(name) for name in (ALL_COLUMNS, *self.tables[0].columns)}
        missing = {name: conventions.missing[key] for name, key in keys.items() if key in conventions.missing}
        units = {name: unit for name, key in keys.items() if (unit := conventions.units.get(key))}
        return {"missing": missing or None, "units": units or None}

    def has_column(self, name: str) -> bool:
        return name in self.arrays or self.tables[0].has_column(name)

    def find_column(self, name: str) -> str:
        return name if name in self.arrays else self.tables[0].find_column(name)

    def describe_cell(self, row: int, name: str) -> str:
        for table in self.tables:
            if row < len(table):
                break
            row -= len(table)
        return f"{table.name}, {table.describe_cell(row, name)}"

    def is_typed_string(self, name: str) -> bool:
        """Whether the source has column types, as a DataFrame and Parquet do, and this one's is string."""
        table = self.tables[0]
        # Only delimited text has a delimiter, and all its cells are strings.
        return table.conventions.user_dialect.delimiter is None and table.get_cells(name).type == cells.TEXT

    def holds_numbers(self, name: str) -> bool:
        try:
            self.read_numbers(name)
        except InputError:
            return False
        return True

    def read_numbers(self, name: str) -> np.ndarray:
        return self._read_all(Table.read_numbers, name)

    def read_days(self, name: str) -> np.ndarray:
        return self._read_all(Table.read_days, name)

    def read_texts(self, name: str) -> np.ndarray:
        return self._read_all(Table.read_texts, name)

    def read_strings(self, name: str) -> pa.ChunkedArray:
        chunks = [chunk for table in self.tables for chunk in table.read_strings(name).chunks]
        return pa.chunked_array(chunks, cells.TEXT)

    def read_unified_labels(self, name: str, known: Sequence[str] = ()) -> np.ndarray:
        return unify_labels(self._read_all(Table.read_labels, name), known)

    def find_tag_separator(self, name: str) -> str:
        return find_tag_separator(self.read_strings(name))

    def read_tags(self, name: str, separator: str, known: Sequence[str] = ()) -> list[list[str]]:
        tag_lists = [
            [tag for part in cell.split(separator) if (tag := part.strip())] for cell in self.read_texts(name)
        ]
        unified = iter(unify_labels([tag for tags in tag_lists for tag in tags], known))
        return [[next(unified) for _ in tags] for tags in tag_lists]

    def read_array(self, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
        if name not in self.arrays:
            raise InputError(f"{name!r} is an array: pass the rows as a dict of arrays, through Python.")
        values = self.arrays[name]
        if values.dtype.kind not in "biuf" or np.isinf(values).any():
            raise InputError(f"The array {name!r} must hold finite numbers.")
        if shape not in (None, values.shape[1:]):
            raise InputError(f"Each row of {name!r} must have shape {shape}, but has {values.shape[1:]}.")
        return values.astype(np.float32, copy=False)

    def _read_all(self, read: Callable[[Table, str], np.ndarray], name: str) -> np.ndarray:
        return np.concatenate([read(table, name) for table in self.tables])


def find_tag_separator(texts: pa.ChunkedArray) -> str:
    """Whichever of bar, semicolon and comma is in the most cells; the bar if none is in any."""
    return max("|;,", key=lambda mark: pc.sum(pc.match_substring(texts, mark), min_count=0).as_py())
