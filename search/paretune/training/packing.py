"""Padding, stacking, and the layout of a network's weights in one flat vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from paretune.networks.base import Shapes, Weights

LOG_VARIANCES = "log_variances"  # the learned loss balance: if present, the last entry of a layout


def crop_array(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Returns a view of the leading corner."""
    return values[tuple(map(slice, shape)) or ...]


def pad_array(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    if values.shape == tuple(shape):
        return values
    padded = np.zeros(shape, values.dtype)
    crop_array(padded, values.shape)[...] = values
    return padded


def stack_structures[T](structures: Sequence[T]) -> T:
    """Stacks each tensor on a new first axis. A single member gets no axis, which saves the loop reshapes."""
    if len(structures) == 1:
        return structures[0]
    return tf.nest.map_structure(lambda *tensors: tf.stack(tensors), *structures)


def unstack_structure[T](structure: T, slot_count: int) -> list[T]:
    """The inverse of `stack_structures`."""
    if slot_count == 1:
        return [structure]
    columns = [tf.unstack(tensor) for tensor in tf.nest.flatten(structure)]
    return [tf.nest.pack_sequence_as(structure, tensors) for tensors in zip(*columns, strict=True)]


@dataclass(frozen=True)
class WeightLayout:
    """Named arrays end to end. In a graph with dynamic widths, `shapes` and `sizes` hold tensors."""

    shapes: dict[str, Any]
    sizes: Any

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> WeightLayout:
        return cls(shapes, [math.prod(shape) for shape in shapes.values()])

    def drop(self, last_name: str) -> WeightLayout:
        if last_name not in self.shapes:
            return self
        return WeightLayout(dict(list(self.shapes.items())[:-1]), self.sizes[:-1])

    def join_arrays(self, weights: Weights) -> np.ndarray:
        """Pads each array with zeros. One that `weights` lacks is all zeros."""
        vector = np.zeros(sum(self.sizes), np.float32)
        for name, view in self.split_array(vector).items():
            if name in weights:
                crop_array(view, weights[name].shape)[...] = weights[name]
        return vector

    def split_array(self, vector: np.ndarray) -> Weights:
        parts = np.split(vector, np.cumsum(self.sizes)[:-1])
        return {
            name: part.reshape(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def join_tensors(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        member_axes = tensors[0].shape[: tensors[0].shape.rank - len(next(iter(self.shapes.values())))]
        return tf.concat([tf.reshape(tensor, [*member_axes, -1]) for tensor in tensors], -1)

    def split_tensor(self, vector: tf.Tensor) -> dict[str, tf.Tensor]:
        member_axes = tuple(vector.shape[:-1])

        def reshape(part: tf.Tensor, shape: Any) -> tf.Tensor:
            if tf.is_tensor(shape):
                return part if shape.shape[0] == 1 else tf.reshape(part, shape)
            return tf.reshape(part, (*member_axes, *shape))

        parts = tf.split(vector, self.sizes, axis=len(member_axes), num=len(self.shapes))
        return dict(zip(self.shapes, map(reshape, parts, self.shapes.values(), strict=True), strict=True))
