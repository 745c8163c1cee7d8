"""A coarse histogram of each input column. The model card stores it, so that `evaluate` can measure shift."""

from collections import Counter

import numpy as np

from paretune.config.columns import Histogram, InputColumn
from paretune.data.dataset import Dataset
from paretune.data.inputs import make_input

_EDGE_LEVELS = np.linspace(0, 1, 6)
_MAX_LABEL_COUNT = 12
_MAX_ROW_COUNT = 50_000


def add_histograms(dataset: Dataset) -> list[InputColumn]:
    """Returns the input columns, each with the histogram of its non-test rows."""
    rows = slice(0, dataset.non_test_row_count, dataset.non_test_row_count // _MAX_ROW_COUNT + 1)
    return [
        column.model_copy(update={"histogram": _fit_histogram(column, dataset.inputs[column.name][rows])})
        for column in dataset.input_columns
    ]


def to_numbers(column: InputColumn, values: np.ndarray) -> np.ndarray | None:
    """One number for each row: the value, a text's length or an array's mean. None for labels."""
    kind = make_input(column)
    if kind.is_text:
        return np.fromiter(map(len, values[:, 0]), float, len(values))
    if kind.is_numeric:
        return values[:, 0].astype(float)
    if kind.is_array:
        return values.reshape(len(values), -1).mean(axis=1, dtype=float)
    return None


def count_bins(column: InputColumn, histogram: Histogram, values: np.ndarray) -> np.ndarray:
    """The row count of each of the bins that `Histogram` describes."""
    if (numbers := to_numbers(column, values)) is None:
        return np.array(_count_labels(column, histogram.labels, Counter(values[:, 0])))
    return _count_numbers(np.array(histogram.edges), numbers)


def _count_labels(column: InputColumn, labels: tuple[str, ...], counts: Counter[str]) -> tuple[int, ...]:
    other_counts = [0, 0]  # of known and of unseen labels
    if others := list(counts.keys() - labels):
        is_unseen = make_input(column).find_unseen_labels(np.array(others, object)[:, None])
        for label, index in zip(others, is_unseen.tolist(), strict=True):
            other_counts[index] += counts[label]
    return (*(counts[label] for label in labels), *other_counts)


def _count_numbers(edges: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    indexes = edges.searchsorted(numbers, "left") + edges.searchsorted(numbers, "right")
    missing_index = 2 * len(edges) + 1
    return np.bincount(np.where(np.isnan(numbers), missing_index, indexes), minlength=missing_index + 1)


def _fit_histogram(column: InputColumn, values: np.ndarray) -> Histogram:
    if (numbers := to_numbers(column, values)) is None:
        counts = Counter(values[:, 0])
        labels = tuple(label for label, _ in counts.most_common(_MAX_LABEL_COUNT))
        return Histogram(row_count=len(values), labels=labels, counts=_count_labels(column, labels, counts))
    edges, mean = [], None
    ordered = np.sort(numbers)  # NaN comes last
    if len(present := numbers[~np.isnan(numbers)]):
        quantiles = ordered[(_EDGE_LEVELS * (len(present) - 1)).round().astype(int)]
        edges, mean = sorted(set(quantiles.tolist())), float(present.mean())
    bin_counts = _count_numbers(np.array(edges), ordered).tolist()
    return Histogram(row_count=len(values), edges=tuple(edges), counts=tuple(bin_counts), mean=mean)
