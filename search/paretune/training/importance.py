"""Permutation importance (Breiman, 2001) of an exported model's input columns, within a time limit.

A first pass measures every column on few rows. While time is left, passes over more rows replace it.
"""

import time
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from paretune.config.columns import InputColumn
from paretune.data.inputs import make_input
from paretune.data.model_inputs import group_packed_columns
from paretune.metrics.predictions import Predictions
from paretune.metrics.probabilities import DEFAULT_THRESHOLD
from paretune.metrics.scoring import Scorer, compute_standard_error
from paretune.networks.calling import call_in_batches, convert_to_tensors
from paretune.training.jobs import ImportanceRequest, ImportanceResult

_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 64, 2000  # permuted rows for each column
_MAX_REPEAT_COUNT = 5  # permutations of the same rows
_RESAMPLE_COUNT = 40
_MAX_BATCH_ROWS, _MAX_BATCH_CELLS = 16_384, 4_000_000
_FIRST_BATCH_MULTIPLICATIONS = 1e9
_FIRST_BATCH_TEXT_ROWS = 512
_MAX_UNRANKED_COLUMNS = 100


def measure_importance(
    model: keras.Model, scorer: Scorer, request: ImportanceRequest, seconds_left: float
) -> ImportanceResult:
    """The first pass may take twice `request.seconds`. Only its first batch can exceed `seconds_left`."""
    start_time = time.monotonic()
    deadline = start_time + min(2 * request.seconds, seconds_left)
    permuter = _Permuter(model, scorer, request)
    columns, batch_rows = permuter.order_columns(), min(permuter.first_batch_rows, permuter.max_batch_rows)
    size = min(max(batch_rows // (len(columns) + 1), _MIN_SAMPLE_SIZE), permuter.max_sample_size)
    result = ImportanceResult({}, min(size, len(request.rows)))
    while True:
        pass_start, position = time.monotonic(), 0
        while position < len(columns):
            batch_start = time.monotonic()
            batch = columns[position : position + max(batch_rows // size - 1, 1)]
            result.by_column.update(permuter.measure_columns(batch, size))
            position, now = position + len(batch), time.monotonic()
            rows_per_second = (len(batch) + 1) * size / (now - batch_start)
            batch_rows = int(min(0.8 * rows_per_second * (deadline - now), permuter.max_batch_rows))
            if position < len(columns) and now + 2 * size / rows_per_second > deadline:
                return result
        result.row_count = min(size, len(request.rows))
        deadline = start_time + min(request.seconds, seconds_left)
        # A call's overhead makes this an underestimate, so another pass may follow.
        next_size = int(0.8 * size * (deadline - now) / (now - pass_start))
        if size == permuter.max_sample_size or next_size < min(2 * size, permuter.max_sample_size):
            return result
        size = min(next_size, permuter.max_sample_size)


class _Permuter:
    def __init__(self, model: keras.Model, scorer: Scorer, request: ImportanceRequest) -> None:
        self._model, self._scorer, self._thresholds = model, scorer, request.thresholds
        self._dataset = dataset = scorer.dataset
        groups = group_packed_columns(dataset.input_columns).values()
        self._packed_indexes = {column.name: index for group in groups for index, column in enumerate(group)}
        cell_count = sum(values[0].size for values in dataset.inputs.values())
        cell_count += sum(head.units for head in dataset.heads)
        self.max_batch_rows = min(_MAX_BATCH_CELLS // cell_count, _MAX_BATCH_ROWS)
        self.max_sample_size = min(
            _MAX_REPEAT_COUNT * len(request.rows),
            _MAX_SAMPLE_SIZE,
            max(self.max_batch_rows // 2, _MIN_SAMPLE_SIZE),
        )
        has_text = any(make_input(column).is_text for column in dataset.input_columns)
        self.first_batch_rows = int(_FIRST_BATCH_MULTIPLICATIONS / max(model.count_params(), 1))
        self.first_batch_rows = _FIRST_BATCH_TEXT_ROWS if has_text else self.first_batch_rows
        # Each repeat of the shuffled rows takes its cells from the rows at another offset.
        rows, indexes = np.random.default_rng(0).permutation(request.rows), np.arange(self.max_sample_size)
        offsets = 1 + indexes // len(rows) % max(len(rows) - 1, 1)
        self._rows, self._donor_rows = rows[indexes % len(rows)], rows[(indexes + offsets) % len(rows)]

    def order_columns(self) -> list[InputColumn]:
        """On a wide table the time may not cover all columns, so those with the largest sensitivity come first.

        The sensitivity is the effect of the permutation to first order, on a random projection of the outputs.
        """
        columns = self._dataset.input_columns
        if len(columns) <= _MAX_UNRANKED_COLUMNS:
            return list(columns)
        inputs = self._dataset.take_model_inputs(self._rows[:_MIN_SAMPLE_SIZE])
        tensors, rng = convert_to_tensors(inputs), np.random.default_rng(0)
        numbers = {name: tensor for name, tensor in tensors.items() if tensor.dtype.is_floating}
        with tf.GradientTape() as tape:
            tape.watch(numbers)
            outputs = list(self._model(tensors).values())
        directions = [
            tf.constant(rng.normal(size=output.shape) / (np.std(output) or 1), output.dtype)
            for output in outputs
        ]
        sensitivities = {
            name: np.nan_to_num(np.asarray(gradient) * (inputs[name] - np.roll(inputs[name], 1, axis=0))) ** 2
            for name, gradient in tape.gradient(outputs, numbers, directions).items()
            if gradient is not None
        }

        def get_sensitivity(column: InputColumn) -> float:
            values = sensitivities.get(column.packed_into or column.name)
            return np.inf if values is None else float(values[:, self._get_cells(column)].sum())

        return sorted(columns, key=get_sensitivity, reverse=True)

    def measure_columns(
        self, columns: Sequence[InputColumn], size: int
    ) -> dict[str, dict[str, tuple[float, float]]]:
        """One call of the model on `size` rows as they are, and again with each column permuted."""
        rows = self._rows[:size]
        inputs = {
            name: np.concatenate([values] * (len(columns) + 1))
            for name, values in self._dataset.take_model_inputs(rows).items()
        }
        for index, column in enumerate(columns, start=1):
            block = inputs[column.packed_into or column.name][index * size : (index + 1) * size]
            block[:, self._get_cells(column)] = self._dataset.inputs[column.name][self._donor_rows[:size]]
        outputs = call_in_batches(self._model, inputs)
        results: dict[str, dict[str, tuple[float, float]]] = {column.name: {} for column in columns}
        for head in self._dataset.heads:
            variants = [
                Predictions(rows, {head.name: y}) for y in np.split(outputs[head.name], len(columns) + 1)
            ]
            threshold = self._thresholds.get(head.name, DEFAULT_THRESHOLD)
            errors = self._scorer.bootstrap_errors(head, variants, threshold, _RESAMPLE_COUNT)
            for column, increases in zip(columns, errors[1:] - errors[0], strict=True):
                standard_error = compute_standard_error(increases[1:])
                if np.isfinite(increases[0]) and standard_error is not None:
                    results[column.name][head.name] = (float(increases[0]), standard_error)
        return results

    def _get_cells(self, column: InputColumn) -> slice:
        """The column's slice of its model input's second axis."""
        index = self._packed_indexes.get(column.name)
        return slice(None) if index is None else slice(index, index + 1)
