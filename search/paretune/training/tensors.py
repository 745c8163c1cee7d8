"""A fold's rows as tensors on the training device, and the order in which a network sees them."""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from paretune.features.fold_data import FoldData
from paretune.networks.padded_mlp import pad_last_axis
from paretune.training.packing import pad_array

NOISE_ROW_COUNT = 1024


class DataTensors(NamedTuple):
    """One fold's table, or several on a first axis `[T]`."""

    features: dict[str, tf.Tensor]  # ([T], rows, ...)
    targets: tf.Tensor  # ([T], rows, columns)
    weights: tf.Tensor  # ([T], rows, heads): 0 for a missing label, and 1 on average
    validation_rows: tf.Tensor  # ([T], chunks, chunk)
    validation_weights: tf.Tensor  # ([T], chunks, chunk, heads): they sum to 1 for each head
    centers: tf.Tensor  # ([T], 1, heads)
    scales: tf.Tensor  # ([T], 1, heads)
    dummy_errors: tf.Tensor  # ([T], heads)

    @property
    def byte_count(self) -> int:
        return sum(tensor.shape.num_elements() * tensor.dtype.size for tensor in tf.nest.flatten(self))

    def pad_features(self, width: int) -> DataTensors:
        return self._replace(features={"dense": pad_last_axis(self.features["dense"], width)})

    def select_tables(self, table_indexes: tf.Tensor) -> DataTensors:
        """Joins the tables' rows, and gives all else a member axis: after the chunk axis, or else first."""

        def join_rows(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(values, [-1, *values.shape[2:]])

        row_offsets = table_indexes[:, None, None] * self.targets.shape[1]
        rows, weights, *constants = (tf.gather(values, table_indexes) for values in self[3:])
        return DataTensors(
            tf.nest.map_structure(join_rows, self.features),
            join_rows(self.targets),
            join_rows(self.weights),
            tf.transpose(rows + row_offsets, [1, 0, 2]),
            tf.transpose(weights, [1, 0, 2, 3]),
            *constants,
        )


def upload_fold(fold_data: FoldData, chunk_shape: tuple[int, int], *, is_on_gpu: bool) -> DataTensors:
    """Copies a fold to the device. The validation rows are padded to `chunk_shape`, (chunks, chunk)."""

    def split_into_chunks(values: np.ndarray) -> np.ndarray:
        return pad_array(values, (math.prod(chunk_shape), *values.shape[1:])).reshape(
            *chunk_shape, *values.shape[1:]
        )

    def upload(values: object, dtype: type = np.float32) -> tf.Tensor:
        tensor = tf.constant(np.asarray(values, dtype))
        return tf.identity(tensor) if is_on_gpu else tensor  # a constant may stay in host memory

    id_dtype = np.int64 if is_on_gpu else np.int32  # an int32 table would be copied to the GPU at every step
    return DataTensors(
        {
            name: upload(values, id_dtype if values.dtype.kind == "i" else np.float32)
            for name, values in fold_data.features.items()
        },
        upload(fold_data.targets),
        upload(fold_data.weights),
        upload(split_into_chunks(fold_data.validation_rows), np.int64),
        upload(split_into_chunks(fold_data.validation_weights)),
        upload([[scaling.center for scaling in fold_data.scalings]]),
        upload([[scaling.scale for scaling in fold_data.scalings]]),
        upload(fold_data.dummy_errors),
    )


def gather_features(features: Mapping[str, tf.Tensor], rows: tf.Tensor) -> dict[str, tf.Tensor]:
    gathered = {name: tf.gather(values, rows) for name, values in features.items()}
    return {
        name: tf.cast(values, tf.int32) if values.dtype.is_integer else values
        for name, values in gathered.items()
    }


@cache
def get_dropout_noise(width: int) -> tf.Tensor:
    """A narrower table is the left part of a wider one, so padding changes no member's dropout."""
    return tf.identity(np.random.default_rng(0).random((width, NOISE_ROW_COUNT), np.float32).T)


class BatchSampler:
    """Shuffles the rows for each epoch, and fills an epoch's last batch up with its first rows.

    The sequence depends on the seed alone, not on how it is cut into calls.
    """

    def __init__(self, rows: np.ndarray, batch_size: int, seed: int, *, is_shared: bool = False) -> None:
        """A shared sampler keeps all that it has drawn, so that each of its readers can start at step 0."""
        self._rows, self._is_shared = rows, is_shared
        self._rng = np.random.default_rng([seed, 1])
        self.batch_size, self.steps_per_epoch = batch_size, -(-len(rows) // batch_size)
        self._buffer = np.zeros((2, 0, batch_size), np.int32)
        self._buffer_start = 0

    def get_batches(self, start: int, step_count: int) -> np.ndarray:
        """Returns the shape (2, step_count, batch): row indexes, and a row of the dropout noise for each."""
        missing_steps = start + step_count - self._buffer_start - self._buffer.shape[1]
        if missing_steps > 0:
            if not self._is_shared:
                self._buffer, self._buffer_start = self._buffer[:, start - self._buffer_start :], start
            epochs = [self._draw_epoch() for _ in range(-(-missing_steps // self.steps_per_epoch))]
            self._buffer = np.concatenate([self._buffer, *epochs], axis=1, dtype=np.int32)
        return self._buffer[:, start - self._buffer_start :][:, :step_count]

    def _draw_epoch(self) -> np.ndarray:
        shape = (self.steps_per_epoch, self.batch_size)
        order = np.resize(self._rng.permutation(self._rows), shape)
        return np.stack([order, self._rng.integers(NOISE_ROW_COUNT, size=shape)])
