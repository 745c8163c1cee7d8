"""Predicts with an exported model: one output row for each input record, a chunk at a time."""

import functools
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from paretune.config.data import Dialect
from paretune.data.heads import make_head
from paretune.data.model_inputs import pack_inputs
from paretune.data.sources import Columns, TableLike
from paretune.errors import InputError
from paretune.formatting import escape_control_characters
from paretune.inference.inputs import read_input_chunks, read_model_inputs
from paretune.inference.loading import load_model, locate_model
from paretune.inference.shift import ShiftCounter
from paretune.io.cells import TEXT, format_value, to_text
from paretune.io.writing import get_file_format, write_chunks
from paretune.process import use_tensorflow_on_cpu
from paretune.selection.intervals import compute_bounds, get_extrapolation_factors
from paretune.storage.records import ModelCard


def predict_table(
    model_path: Path,
    table: TableLike | np.ndarray,
    *,
    output_path: Path | None,
    keep: Sequence[str],
    interval: float | None = None,
    allow_code: bool,
    dialect: Dialect,
    quiet: bool,
) -> pd.DataFrame | None:
    """Write the predictions to `output_path`, or return them if it is None. See `paretune.predict`."""
    if output_path and isinstance(table, str | Path) and Path(table).resolve() == output_path.resolve():
        raise InputError(f"{output_path} is the table to predict from. Choose another file with --out.")
    is_typed = output_path is None or get_file_format(output_path) in ("parquet", "xlsx")
    model_file, card = locate_model(model_path, allow_code=allow_code)
    if interval is not None:
        _check_interval(card, interval)
    predictor = _Predictor(model_file, card, allow_code, keep, interval, is_typed)
    chunks = predictor.predict(read_input_chunks(card, table, dialect))
    frame = None
    if output_path:
        write_chunks(chunks, output_path)
    else:
        frame = pa.concat_tables(chunks).to_pandas()
        if isinstance(table, pd.DataFrame):
            frame = _align_with_source(frame, table, predictor.copied_columns)
    for note in () if quiet else predictor.notes:
        print(f"Note: {escape_control_characters(note)}", file=sys.stderr)
    return frame


@dataclass
class _Predictor:
    model_file: Path
    card: ModelCard
    allow_code: bool
    keep: Sequence[str]
    interval: float | None  # the nominal coverage
    is_typed: bool  # whether the output holds types; if not, labels and copied cells are exact strings
    notes: list[str] = field(default_factory=list)  # complete once `predict` is exhausted
    copied_columns: dict[str, str] = field(default_factory=dict)  # output name: input name
    _non_finite_counts: Counter[str] = field(default_factory=Counter)

    def predict(self, chunks: Iterator[Columns]) -> Iterator[pa.Table]:
        shift_counter, reader_notes = ShiftCounter(self.card.inputs), []
        for chunk in chunks:
            # An invalid table is refused before the first call imports TensorFlow.
            inputs, copied_names = read_model_inputs(self.card, chunk), self._find_copied_columns(chunk)
            shift_counter.update(chunk, inputs)
            outputs = self._call_model(inputs)
            predictions = self._format_outputs(outputs) + self._format_bounds(inputs, outputs)
            reserved = {name for name, _ in predictions}
            self.copied_columns = {
                f"input/{name}" if name in reserved else name: name for name in copied_names
            }
            copies = [(alias, self._copy_cells(chunk, name)) for alias, name in self.copied_columns.items()]
            names, columns = zip(*copies, *predictions, strict=True)
            yield pa.table(list(columns), names=names)
            reader_notes = chunk.tables[0].notes
        self.notes = [*reader_notes, *shift_counter.format_notes()]
        self.notes += [
            f"Head {name!r}: {count:,} predictions are not finite, and are left empty."
            for name, count in (+self._non_finite_counts).items()
        ]

    @functools.cached_property
    def _model(self) -> Any:
        return load_model(self.model_file, self.card, self.allow_code)

    def _call_model(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        with use_tensorflow_on_cpu():
            from paretune.networks.calling import call_in_batches

            return call_in_batches(self._model, pack_inputs(self.card.inputs, inputs))

    def _format_outputs(self, outputs: Mapping[str, np.ndarray]) -> list[tuple[str, pa.Array]]:
        """Return named columns: first one for each head, then the probabilities."""
        predictions, probabilities = [], []
        for head in self.card.heads:
            is_invalid = ~np.isfinite(outputs[head.name]).all(axis=1)
            self._non_finite_counts[head.name] += int(is_invalid.sum())
            values, by_label = make_head(head).format_predictions(outputs[head.name], typed=self.is_typed)
            predictions.append(
                (head.name, pa.array(values, TEXT if isinstance(values[0], str) else None, mask=is_invalid))
            )
            probabilities += [
                (f"{head.name}/{label}", pa.array(column, mask=is_invalid))
                for label, column in by_label.items()
            ]
        return predictions + probabilities

    def _format_bounds(
        self, inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray]
    ) -> list[tuple[str, pa.Array]]:
        if self.interval is None:
            return []
        card, columns = self.card, []
        factors = get_extrapolation_factors(card.inputs, inputs, len(outputs[card.heads[0].name]))
        for head in (head for head in card.heads if head.name in card.intervals):
            y_pred = outputs[head.name][:, 0]
            bounds = compute_bounds(card.intervals[head.name], head, self.interval, inputs, outputs, factors)
            columns += [
                (f"{head.name}/{side}", pa.array(values.astype(y_pred.dtype), mask=~np.isfinite(y_pred)))
                for side, values in zip(("lower", "upper"), bounds, strict=True)
            ]
        return columns

    def _find_copied_columns(self, chunk: Columns) -> list[str]:
        """The id columns that `chunk` has, and then `keep`, which it must have."""
        id_columns = [name for name in self.card.id_columns if chunk.has_column(name)]
        return list(dict.fromkeys(map(chunk.tables[0].find_column, [*id_columns, *self.keep])))

    def _copy_cells(self, chunk: Columns, name: str) -> pa.ChunkedArray:
        cells = chunk.tables[0].get_cells(name)
        if pa.types.is_struct(cells.type):
            return pc.struct_field(cells, "text")
        # Arrow's CSV writer would give a workbook's id 12345678901 an exponent.
        return cells if self.is_typed or cells.type == TEXT else to_text(cells)


def _check_interval(card: ModelCard, level: float) -> None:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"--interval must be a fraction between 0 and 1, such as 0.9, but got {level!r}.")
    if all(head.labels for head in card.heads):
        raise InputError(
            f"--interval needs a regression or score head, but model {card.name} predicts only labels."
        )
    if not card.intervals:
        raise InputError(
            f"--interval needs validation residuals, which paretune 0.1 did not store with model {card.name}."
            " Train a new model with `paretune refit` or `paretune run`."
        )
    for name, model in card.intervals.items():
        if level > (max_level := max(model.quantiles, default=0)):
            raise InputError(
                f"--interval {level:g} is above {max_level:g}, the highest level that head {name!r} is calibrated"
                f" for on its {model.row_count:,} validation rows."
            )


def _align_with_source(frame: pd.DataFrame, source: pd.DataFrame, copied: Mapping[str, str]) -> pd.DataFrame:
    """Give `frame` the index of `source`, by which pandas joins, and the dtypes of the `copied` columns."""
    frame = frame.set_axis(source.index)
    source_names = [format_value(label).strip() for label in source.columns]
    for alias, name in copied.items():
        frame[alias] = source.iloc[:, source_names.index(name)]
    return frame
