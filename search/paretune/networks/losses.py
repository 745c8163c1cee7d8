"""The losses and errors of all heads, as the training loop computes them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from paretune.data.heads import Head, Scaling

type CustomLoss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class _TensorFlowOps:
    """The TensorFlow implementation of the `ops` namespace (see `data.ops`)."""

    where, cast = staticmethod(tf.where), staticmethod(tf.cast)
    sum, mean = staticmethod(tf.reduce_sum), staticmethod(tf.reduce_mean)

    def __getattr__(self, name: str) -> Any:
        return getattr(tf.math, name)

    def one_hot(self, indexes: tf.Tensor, class_count: int) -> tf.Tensor:
        return tf.one_hot(tf.cast(indexes, tf.int32), class_count)


_TENSORFLOW = _TensorFlowOps()


class Losses:
    """Adjacent heads with the same `loss_key` are computed in one operation."""

    def __init__(self, heads: Sequence[Head], custom_losses: Mapping[str, CustomLoss]) -> None:
        groups = itertools.groupby(
            heads, lambda head: head.name if head.name in custom_losses else head.loss_key
        )
        self._groups = [list(group) for _, group in groups]
        self._custom_losses = custom_losses
        self.units = sum(head.units for head in heads)

    def __call__(
        self, outputs: tf.Tensor, targets: tf.Tensor, centers: tf.Tensor, scales: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the losses and errors of `Head.compute_losses`, both ([members,] rows, heads)."""
        head_counts = [len(group) for group in self._groups]
        results = map(
            self._compute_group,
            [group[0] for group in self._groups],
            _split(outputs, [sum(head.units for head in group) for group in self._groups]),
            _split(targets, [sum(head.target_width for head in group) for group in self._groups]),
            map(Scaling, _split(centers, head_counts), _split(scales, head_counts), strict=True),
            strict=True,
        )
        losses, errors = zip(*results, strict=True)
        return _concatenate(losses), _concatenate(errors)

    def _compute_group(
        self, head: Head, outputs: tf.Tensor, targets: tf.Tensor, scaling: Scaling
    ) -> tuple[tf.Tensor, tf.Tensor]:
        loss, error = head.compute_losses(_TENSORFLOW, outputs, targets, scaling)
        if custom_loss := self._custom_losses.get(head.name):
            y_true, y_pred = head.get_custom_loss_arguments(_TENSORFLOW, outputs, targets, scaling)
            loss = tf.reduce_mean(tf.reshape(custom_loss(y_true, y_pred), [outputs.shape[0], -1]), 1, True)
        return loss, error


def _split(values: tf.Tensor, sizes: list[int]) -> list[tf.Tensor]:
    return tf.split(values, sizes, axis=-1) if len(sizes) > 1 else [values]


def _concatenate(blocks: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat(blocks, -1) if len(blocks) > 1 else blocks[0]
