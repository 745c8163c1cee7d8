"""Calling an exported Keras model on NumPy arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from paretune.config.columns import InputColumn
from paretune.data.inputs import make_input
from paretune.data.model_inputs import get_model_inputs

# Text takes far more memory for each row than numbers do, so a batch is also bounded by its characters.
_MAX_BATCH_ROWS = 8192
_MAX_BATCH_CHARACTERS = 200_000
_MAX_BATCH_CELLS = 4_000_000


def convert_to_tensors(inputs: Mapping[str, np.ndarray]) -> dict[str, tf.Tensor]:
    return {
        name: tf.constant(values, tf.string if values.dtype == object else None)
        for name, values in inputs.items()
    }


def call_in_batches(model: Callable[[Any], Any], inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the outputs by head. `inputs` are by model input, as from `data.model_inputs.pack_inputs`."""
    row_count, batch_size = len(next(iter(inputs.values()))), _choose_batch_size(inputs)
    outputs: dict[str, np.ndarray] = {}
    for start in range(0, row_count, batch_size):
        rows = slice(start, start + batch_size)
        batch = convert_to_tensors({name: values[rows] for name, values in inputs.items()})
        for head, tensor in model(batch).items():
            values = np.asarray(tensor)
            if head not in outputs:  # filled in place, because concatenating would double the peak memory
                outputs[head] = np.empty((row_count, *values.shape[1:]), values.dtype)
            outputs[head][rows] = values
    return outputs


def _choose_batch_size(inputs: Mapping[str, np.ndarray]) -> int:
    lengths = [max(map(len, values[:, 0])) for values in inputs.values() if values.dtype == object]
    cell_count = sum(values[0].size for values in inputs.values())
    max_text_rows = max(_MAX_BATCH_CHARACTERS // max([1, *lengths]), 256)
    return max(min(_MAX_BATCH_ROWS, max_text_rows, _MAX_BATCH_CELLS // cell_count), 1)


def make_serving_model(model: keras.Model, columns: Sequence[InputColumn]) -> keras.Model:
    """Returns `model`, or a clone that shares its layers, with each input of its `Input.serving_dtype`."""
    dtypes = {column.name: make_input(column).serving_dtype for column in get_model_inputs(columns)}
    if all(tensor.dtype == dtypes[name] for name, tensor in model.input.items()):
        return model
    inputs = {
        name: keras.Input(tensor.shape[1:], dtype=dtypes[name], name=tensor.name)
        for name, tensor in model.input.items()
    }
    return keras.models.clone_model(model, input_tensors=inputs, clone_function=lambda layer: layer)
