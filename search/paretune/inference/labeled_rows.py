"""Reads the labeled rows of a table in chunks, and keeps their targets and a model's outputs for scoring."""

import dataclasses
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from paretune.config.columns import HeadColumn
from paretune.config.data import DataConfig
from paretune.config.schema import HeadConfig
from paretune.data.builder import read_row_weights
from paretune.data.dataset import Dataset
from paretune.data.heads import Head, make_head
from paretune.data.sources import Columns
from paretune.data.splits import TEST_PART
from paretune.errors import InputError
from paretune.io.cells import is_nonempty, to_text
from paretune.io.layout import find_totals_label
from paretune.io.notation import MISSING
from paretune.metrics.predictions import Predictions
from paretune.storage.records import ModelCard

MAX_STORED_CELLS = 50_000_000
_UNSEEN_CLASS = "(unseen)"


class LabeledRows:
    """Beyond `MAX_STORED_CELLS`, it keeps a uniform sample of the rows.

    Attributes:
        heads: The model's heads whose target column the table has.
        row_count: The number of rows with a label for at least one head.
        label_counts: The number of labeled rows, by head.
        unseen_labels: The count of each label that the model does not know, by head.
    """

    def __init__(self, card: ModelCard, first_chunk: Columns) -> None:
        self._card = card
        self.heads = [make_head(column) for column in card.heads if first_chunk.has_column(column.name)]
        if not self.heads:
            names = ", ".join(repr(column.name) for column in card.heads[:10])
            raise InputError(f"{first_chunk.name} has none of the model's target columns: {names}.")
        self.weight_column, self._group_column = (
            name if name and first_chunk.has_column(name) else None
            for name in (card.weight_column, card.group_column)
        )
        self.row_count = 0
        self.label_counts: Counter[str] = Counter()
        self.unseen_labels: dict[str, Counter[str]] = {head.name: Counter() for head in self.heads}
        self._chunks: list[dict[str, np.ndarray]] = []
        self._rng, self._sampling_rate = np.random.default_rng(0), 1.0

    def select_labeled(self, chunk: Columns) -> tuple[Columns, dict[str, np.ndarray]]:
        """Returns the rows of `chunk` that have a label and a positive weight, and their `y_true` by head."""
        table = chunk.tables[0]
        if find_totals_label(table.block.cells) is not None:
            table.notes.append(f"Left out the totals on {table.unit} {table.block.lines[-1]}.")
            chunk = _filter_rows(chunk, np.arange(len(chunk)) < len(chunk) - 1)
        if not len(chunk):
            return chunk, {}
        targets = {head.name: self._read_targets(head, chunk) for head in self.heads}
        is_selected = np.any([~np.isnan(values[:, 0]) for values in targets.values()], axis=0)
        if self._card.empty_is_no_labels and not chunk.arrays:  # an empty row is not a row without labels
            cells = chunk.tables[0].block.cells
            is_selected &= np.any([is_nonempty(to_text(column)) for column in cells.columns], axis=0)
        if is_selected.any():
            is_selected[is_selected] = self._read_weights(_filter_rows(chunk, is_selected)) > 0
        return _filter_rows(chunk, is_selected), {
            name: values[is_selected] for name, values in targets.items()
        }

    def add(
        self, chunk: Columns, targets: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray]
    ) -> None:
        """`chunk` and `targets` are what `select_labeled` returned."""
        arrays = {"key": self._rng.random(len(chunk)), "weight": self._read_weights(chunk)}
        arrays["group"] = np.arange(self.row_count, self.row_count + len(chunk), dtype=np.uint64)
        if self._group_column:
            arrays["group"] = pd.util.hash_array(chunk.read_unified_labels(self._group_column))
        self.row_count += len(chunk)
        for name, y_true in targets.items():
            self.label_counts[name] += int(np.count_nonzero(~np.isnan(y_true[:, 0])))
            arrays |= {f"target/{name}": y_true, f"output/{name}": outputs[name]}
        self._chunks.append(self._sample_rows(arrays))
        while sum(values.size for stored in self._chunks for values in stored.values()) > MAX_STORED_CELLS:
            self._sampling_rate /= 2
            self._chunks = list(map(self._sample_rows, self._chunks))

    def to_dataset(self) -> tuple[Dataset, Predictions]:
        """A multiclass head with unseen labels gains one class for them, to which the model gives probability 0."""
        arrays = {name: np.concatenate([chunk[name] for chunk in self._chunks]) for name in self._chunks[0]}
        rows = np.arange(len(arrays["key"]))
        columns: list[HeadColumn] = []
        predictions = Predictions(rows, {})
        for head in self.heads:
            column, y_score = head.column, arrays[f"output/{head.name}"]
            if head.is_exclusive and self.unseen_labels[head.name]:
                column = column.model_copy(update={"labels": (*column.labels, _UNSEEN_CLASS)})
                y_score = np.pad(y_score, ((0, 0), (0, 1)))
            columns.append(column)
            predictions.by_head[head.name] = y_score
        targets = {head.name: arrays[f"target/{head.name}"] for head in self.heads}
        groups, parts = pd.factorize(arrays["group"])[0], np.full((2, len(rows)), TEST_PART, np.int8)
        return Dataset([], columns, {}, targets, arrays["weight"], groups, parts, rows), predictions

    def _sample_rows(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        is_kept = arrays["key"] < self._sampling_rate
        return {name: values[is_kept] for name, values in arrays.items()}

    def _read_weights(self, chunk: Columns) -> np.ndarray:
        return read_row_weights(chunk, DataConfig(weights=self.weight_column))

    def _read_targets(self, head: Head, chunk: Columns) -> np.ndarray:
        if not head.column.labels:
            if not head.standardizes_targets:  # raises for a score outside 0 to 1
                head.describe_column(head.name, HeadConfig(), chunk)
            return head.read_targets(chunk, HeadConfig())
        labels = head.column.labels
        if head.is_multilabel:
            y_true = head.read_targets(chunk, HeadConfig(empty="no_labels"))
            tag_lists = chunk.read_tags(head.name, head.column.separator or "|", labels)
            tags = np.array([tag for row_tags in tag_lists for tag in row_tags], dtype=object)
            unseen_tags = set(tags[self._count_unseen(head, tags)])
            if head.name not in self._card.empty_is_no_labels:
                y_true[~y_true.any(axis=1) & np.array(list(map(unseen_tags.isdisjoint, tag_lists)))] = np.nan
            return y_true
        y_true = head.read_targets(chunk, HeadConfig())
        is_unseen = self._count_unseen(head, chunk.read_unified_labels(head.name, labels))
        if head.is_exclusive:
            y_true[is_unseen] = len(labels)
        return y_true

    def _count_unseen(self, head: Head, labels: np.ndarray) -> np.ndarray:
        """Adds to `unseen_labels`, and returns the mask of those labels. A marker such as NA is not one."""
        series = pd.Series(labels, dtype=object)
        unseen = [label for label in set(labels) - set(head.column.labels) if label.casefold() not in MISSING]
        is_unseen = series.isin(unseen).to_numpy()
        self.unseen_labels[head.name].update(labels[is_unseen])
        return is_unseen


def _filter_rows(chunk: Columns, mask: np.ndarray) -> Columns:
    table = chunk.tables[0]
    arrays = {name: values[mask] for name, values in chunk.arrays.items()}
    return Columns([dataclasses.replace(table, block=table.block.filter(mask))], arrays)
