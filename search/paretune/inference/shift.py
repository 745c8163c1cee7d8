"""How the inputs of a table differ from the training data: in range, and in distribution."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from paretune.config.columns import Histogram, InputColumn
from paretune.data.hints import format_list
from paretune.data.input_histograms import count_bins, to_numbers
from paretune.data.inputs import make_input
from paretune.data.sources import Columns
from paretune.io.cells import to_text

_MAX_COLUMN_NOTES = 20
_MIN_DISTANCE = 0.05
_MIN_NOISE_RATIO = 3  # of a distance to the expected distance between two samples of one distribution


class InputShift(TypedDict):
    input: str
    distance: float  # total variation between the histograms: 0 if they are equal, 1 if they are disjoint
    description: str


class ShiftCounter:
    """Accumulates the out-of-range cells and unseen labels of `columns` over the chunks of a table."""

    def __init__(self, columns: Sequence[InputColumn]) -> None:
        self._columns = columns
        self._row_count = 0
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def update(self, chunk: Columns, inputs: Mapping[str, np.ndarray]) -> None:
        """`inputs` are the model's inputs as read from `chunk`."""
        self._row_count += len(chunk)
        for column in self._columns:
            is_shifted = _find_shifted_rows(column, inputs[column.name])
            self._counts[column.name] += int(is_shifted.sum())
            if is_shifted.any() and column.name not in self._examples:
                row, table = int(is_shifted.argmax()), chunk.tables[0]
                text = to_text(table.get_cells(column.name)[row : row + 1])[0].as_py()
                self._examples[column.name] = f"{text[:60]!r} on {table.unit} {table.block.lines[row]}"

    def format_notes(self) -> list[str]:
        """One note for each of the columns with the most shifted cells, and one for the other columns."""
        names = [name for name, count in self._counts.most_common() if count]
        listed_names, other_names = set(names[:_MAX_COLUMN_NOTES]), names[_MAX_COLUMN_NOTES:]
        notes = [
            f"Column {column.name!r}: {count:,} of {self._row_count:,} cells {_describe_shift(column, count)}, "
            f"such as {self._examples[column.name]}."
            for column in self._columns
            if column.name in listed_names and (count := self._counts[column.name])
        ]
        if other_names:
            notes.append(f"There are such cells in {format_list(other_names)} as well.")
        return notes


class ShiftDetector:
    """Accumulates the histograms of `columns` over the chunks of a table, to compare with the training ones."""

    def __init__(self, columns: Sequence[InputColumn]) -> None:
        self._accumulators = [_ColumnAccumulator(column) for column in columns]

    def update(self, inputs: Mapping[str, np.ndarray]) -> None:
        for accumulator in self._accumulators:
            accumulator.update(inputs[accumulator.column.name])

    def find_shifts(self) -> list[InputShift]:
        """The inputs whose shift exceeds the sampling noise, the largest first."""
        shifts = filter(None, (accumulator.measure_shift() for accumulator in self._accumulators))
        return sorted(shifts, key=lambda shift: -shift["distance"])


class _ColumnAccumulator:
    def __init__(self, column: InputColumn) -> None:
        self.column = column
        self._row_count = self._outside_count = self._number_count = 0
        self._number_sum = 0.0
        self._counts = np.zeros(len(column.histogram.counts) if column.histogram else 0)

    def update(self, values: np.ndarray) -> None:
        self._row_count += len(values)
        self._outside_count += int(_find_shifted_rows(self.column, values).sum())
        if self.column.histogram:
            self._counts += count_bins(self.column, self.column.histogram, values)
        if (numbers := to_numbers(self.column, values)) is not None:
            self._number_count += int(np.count_nonzero(~np.isnan(numbers)))
            self._number_sum += float(np.nansum(numbers))

    def measure_shift(self) -> InputShift | None:
        """Without a histogram, the distance is its lower bound: the fraction outside the training range."""
        histogram, outside_fraction = self.column.histogram, self._outside_count / self._row_count
        distance, noise, details = outside_fraction, 0.0, []
        if histogram:
            counts = np.array([histogram.counts, self._counts])
            expected, actual = counts / counts.sum(axis=1, keepdims=True)
            pooled = counts.sum(axis=0) / counts.sum()
            variances = pooled * (1 - pooled) * (1 / histogram.row_count + 1 / self._row_count)
            distance, noise = np.abs(actual - expected).sum() / 2, np.sqrt(variances / (2 * np.pi)).sum()
            details = self._describe_change(histogram, expected, actual)
        if distance < max(_MIN_DISTANCE, _MIN_NOISE_RATIO * noise):
            return None
        if outside_fraction >= 0.01:
            details.append(f"{outside_fraction:.0%} of the cells {_describe_shift(self.column, 2)}")
        return InputShift(input=self.column.name, distance=float(distance), description="; ".join(details))

    def _describe_change(self, histogram: Histogram, expected: np.ndarray, actual: np.ndarray) -> list[str]:
        def describe_bin(name: str, index: int) -> str:
            return f"{name} went from {expected[index]:.0%} to {actual[index]:.0%} of the rows"

        if histogram.labels:
            index = int(np.abs(actual - expected)[: len(histogram.labels)].argmax())
            label = histogram.labels[index]
            return [describe_bin(repr(label[:60]) if label else "empty", index)]
        details = [describe_bin("empty", -1)] if abs(actual[-1] - expected[-1]) >= _MIN_DISTANCE else []
        if histogram.mean is not None and self._number_count:
            means = (histogram.mean, self._number_sum / self._number_count)
            training_mean, new_mean = (make_input(self.column).format_number(mean, 4) for mean in means)
            quantity = "mean length" if make_input(self.column).is_text else "mean"
            details.insert(0, f"the {quantity} went from {training_mean} to {new_mean}")
        return details


def _find_shifted_rows(column: InputColumn, values: np.ndarray) -> np.ndarray:
    if column.minimum is None or column.maximum is None:
        return make_input(column).find_unseen_labels(values)
    return (values[:, 0] < column.minimum) | (values[:, 0] > column.maximum)


def _describe_shift(column: InputColumn, count: int) -> str:
    if column.minimum is None or column.maximum is None:
        return f"{'has' if count == 1 else 'have'} a label unseen in training"
    low, high = (make_input(column).format_number(bound, 6) for bound in (column.minimum, column.maximum))
    return f"{'is' if count == 1 else 'are'} outside the training range of {low} to {high}"
