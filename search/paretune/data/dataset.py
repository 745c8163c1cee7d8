"""The rows of a run, as they are sent to the workers and stored in the run directory."""

import io
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from paretune.config.columns import HeadColumn, InputColumn
from paretune.data.heads import Head, make_head
from paretune.data.inputs import make_input
from paretune.data.model_inputs import mark_packed_columns, pack_inputs
from paretune.data.splits import TEST_PART

_MIN_SUBSET_LABEL_COUNT = 1000  # for each head
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Split(NamedTuple):
    """Selects the training rows: all but one fold of the search or the re-evaluation, or all non-test rows."""

    stage: Literal["search", "finals", "refit"]
    fold: int = 0


@dataclass(frozen=True)
class Dataset:
    """The test rows come last, so training uses only a prefix of each array."""

    input_columns: list[InputColumn]
    head_columns: list[HeadColumn]
    inputs: dict[str, np.ndarray]
    targets: dict[str, np.ndarray]
    weights: np.ndarray
    groups: np.ndarray
    parts: np.ndarray  # (2, rows): see `split_folds`
    source_rows: np.ndarray  # each row's index in the table
    search_row_count: int | None = None  # about how many of its training rows a split of the search uses

    @cached_property
    def heads(self) -> list[Head]:
        return [make_head(column) for column in self.head_columns]

    @cached_property
    def non_test_row_count(self) -> int:
        return int(np.count_nonzero(self.parts[0] != TEST_PART))

    @property
    def test_rows(self) -> np.ndarray:
        return np.arange(self.non_test_row_count, len(self.weights))

    def get_splits(self, stage: Literal["search", "finals"]) -> list[Split]:
        return [Split(stage, fold) for fold in range(self.parts[0].max() + 1)]

    def get_training_rows(self, split: Split) -> np.ndarray:
        rows = np.flatnonzero(~self._get_validation_mask(split))
        row_count = self.search_row_count if split.stage == "search" else None
        return self.sample_rows(rows, row_count) if row_count else rows

    def sample_rows(self, rows: np.ndarray, count: int) -> np.ndarray:
        """About `count` of `rows`, and more where a head would otherwise have too few labels."""
        is_selected = _select_evenly(len(rows), count)
        for head in self.heads:
            labeled = np.flatnonzero(self.get_label_mask(head, rows))
            if len(labeled) < len(rows):
                is_selected[labeled] |= _select_evenly(len(labeled), _MIN_SUBSET_LABEL_COUNT)
        return rows[is_selected]

    def limit_search_rows(self, row_count: int | None) -> Self:
        return replace(self, search_row_count=row_count)

    def take_rows(self, rows: np.ndarray) -> Self:
        """Returns a dataset of `rows` alone, which must be in ascending order."""
        return replace(
            self,
            inputs=self.take_inputs(rows),
            targets={name: values[rows] for name, values in self.targets.items()},
            weights=self.weights[rows],
            groups=self.groups[rows],
            parts=self.parts[:, rows],
            source_rows=self.source_rows[rows],
            search_row_count=None,
        )

    def get_validation_rows(self, split: Split) -> np.ndarray:
        return np.flatnonzero(self._get_validation_mask(split))

    def _get_validation_mask(self, split: Split) -> np.ndarray:
        if split.stage == "refit":
            return np.zeros(self.non_test_row_count, bool)
        return self.parts[int(split.stage == "finals"), : self.non_test_row_count] == split.fold

    def take_inputs(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[rows] for name, values in self.inputs.items()}

    def take_model_inputs(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return pack_inputs(self.input_columns, self.take_inputs(rows))

    def get_label_mask(self, head: Head, rows: np.ndarray) -> np.ndarray:
        """Returns True for each of `rows` that has a label for `head`."""
        return ~np.isnan(self.targets[head.name][rows, 0])

    def take_targets(self, head: Head, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns `y_true` and the row weights for those of `rows` that have a label for `head`."""
        rows = rows[self.get_label_mask(head, rows)]
        return self.targets[head.name][rows], self.weights[rows]

    def with_input_ranges(self) -> Self:
        """Returns a copy whose input columns hold their range over the non-test rows, and their packing."""
        columns = []
        for column in mark_packed_columns(self.input_columns):
            if make_input(column).is_numeric:
                values = self.inputs[column.name][: self.non_test_row_count]
                if len(values := values[~np.isnan(values)]):
                    bounds = {"minimum": float(values.min()), "maximum": float(values.max())}
                    column = column.model_copy(update=bounds)
            columns.append(column)
        return replace(self, input_columns=columns)

    def to_parquet(self) -> bytes:
        arrays = {
            "row": self.source_rows,
            "weight": self.weights,
            "group": self.groups,
            "parts": self.parts.T,
        }
        arrays |= {f"input/{name}": values for name, values in self.inputs.items()}
        arrays |= {f"target/{name}": values for name, values in self.targets.items()}
        file = io.BytesIO()
        table = pa.table({name: _to_arrow(values) for name, values in arrays.items()})
        pq.write_table(table, file, write_statistics=False, dictionary_pagesize_limit=2**14)
        return file.getvalue()

    @classmethod
    def from_parquet(cls, path: Path, inputs: list[InputColumn], heads: list[HeadColumn]) -> Self:
        table = pq.ParquetFile(path).read()

        def read_array(name: str, *shape: int) -> np.ndarray:
            column = table[name].combine_chunks()
            values = column.flatten() if pa.types.is_fixed_size_list(column.type) else column
            return values.to_numpy(zero_copy_only=False).reshape(len(table), *shape)

        return cls(
            inputs,
            heads,
            {column.name: read_array(f"input/{column.name}", *column.shape) for column in inputs},
            {column.name: read_array(f"target/{column.name}", -1) for column in heads},
            read_array("weight"),
            read_array("group"),
            read_array("parts", 2).T,
            read_array("row"),
        )


def _select_evenly(length: int, count: int) -> np.ndarray:
    """A mask with about `count` true values, spread evenly and with no period that a table could share."""
    return np.arange(length) * _GOLDEN_RATIO % 1 * length < count


def _to_arrow(values: np.ndarray) -> pa.Array:
    flat = pa.array(values.ravel(), pa.large_string() if values.dtype == object else None)
    return flat if values.size == len(values) else pa.FixedSizeListArray.from_arrays(flat, values[0].size)
