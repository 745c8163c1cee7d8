"""Optimizers with the constants and update rules of Keras' own, and the two ways to hold their state."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from paretune.config.trial_config import TrainingConfig
from paretune.training.packing import LOG_VARIANCES, WeightLayout

_BETA_1, _BETA_2, _RHO, _EPSILON = 0.9, 0.999, 0.9, 1e-7
_WARMUP_FRACTION = 0.05


class OptimizerState(NamedTuple):
    weights: Any
    first_moment: Any
    second_moment: Any


def get_update_rule(config: TrainingConfig) -> str:
    """Weight decay is always decoupled, so `adam` and `adamw` are one rule."""
    return "adam" if config.optimizer == "adamw" else config.optimizer


def get_learning_rates(config: TrainingConfig, steps: np.ndarray, total_steps: int) -> np.ndarray:
    """Returns the shape (2, steps): the learning rate with Adam's bias correction, and the decay factor."""
    rates = np.full(len(steps), config.learning_rate)
    if config.schedule == "cosine":
        warmup = np.minimum((steps + 1) / (_WARMUP_FRACTION * total_steps), 1)
        rates *= warmup * (1 + np.cos(np.pi * steps / total_steps)) / 2
    decay_factors = 1 - rates * config.weight_decay
    if get_update_rule(config) == "adam":
        rates *= np.sqrt(1 - _BETA_2 ** (steps + 1)) / (1 - _BETA_1 ** (steps + 1))
    return np.stack([rates, decay_factors])


def _apply_rule(rule: str, state: OptimizerState, gradient: tf.Tensor, rate: tf.Tensor) -> OptimizerState:
    weights, first_moment, second_moment = state
    if rule == "rmsprop":
        second_moment = _RHO * second_moment + (1 - _RHO) * tf.square(gradient)
        gradient *= tf.math.rsqrt(second_moment + _EPSILON)
    elif rule == "adam":
        first_moment += (gradient - first_moment) * (1 - _BETA_1)
        second_moment += (tf.square(gradient) - second_moment) * (1 - _BETA_2)
        gradient = first_moment / (tf.sqrt(second_moment) + _EPSILON)
    return OptimizerState(weights - rate * gradient, first_moment, second_moment)


class LayerwiseOptimizer:
    """For XLA: a loop variable for each array, so that each update is fused with its gradient.

    `load` turns flat vectors into the value that the loop carries, and `save` turns it back.
    """

    def __init__(self, rule: str, layout: WeightLayout) -> None:
        self._rule, self._layout = rule, layout

    def load(self, flat: OptimizerState) -> list[OptimizerState]:
        arrays = (self._layout.split_tensor(vector).values() for vector in flat)
        return [OptimizerState(*values) for values in zip(*arrays, strict=True)]

    def save(self, states: Sequence[OptimizerState]) -> OptimizerState:
        return OptimizerState(*map(self._layout.join_tensors, zip(*states, strict=True)))

    def read_weights(self, states: Sequence[OptimizerState]) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        """Returns the tensors to differentiate by, and the weights by name."""
        weights = [state.weights for state in states]
        return weights, dict(zip(self._layout.shapes, weights, strict=True))

    def apply_gradients(
        self,
        states: Sequence[OptimizerState],
        gradients: Sequence[Any],
        rate: tf.Tensor,
        decay: tf.Tensor | None,
    ) -> list[OptimizerState]:
        def broadcast(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
            return tf.reshape(values, [*values.shape] + [1] * (like.shape.rank - values.shape.rank))

        updated = []
        for name, state, gradient in zip(self._layout.shapes, states, gradients, strict=True):
            if decay is not None and name != LOG_VARIANCES:
                state = state._replace(weights=state.weights * broadcast(decay, gradient))
            updated.append(_apply_rule(self._rule, state, gradient, broadcast(rate, gradient)))
        return updated


class FlatOptimizer:
    """For a plain graph, which pays for each operation: all of a network's weights are one variable.

    The learned loss balance is a second variable, because it does not decay. The loop carries nothing.
    """

    def __init__(self, rule: str, layout: WeightLayout, variables: Sequence[OptimizerState]) -> None:
        self._rule, self._layout = rule, layout
        self._network_layout = layout.drop(LOG_VARIANCES)
        self._variables = variables[: 1 + (LOG_VARIANCES in layout.shapes)]

    @staticmethod
    def create_variables() -> list[OptimizerState]:
        return [OptimizerState(*(tf.Variable([0.0], shape=[None]) for _ in range(3))) for _ in range(2)]

    def load(self, flat: OptimizerState) -> tuple[()]:
        for vector, *variables in zip(flat, *self._variables, strict=True):
            parts = [vector]
            if len(variables) > 1:
                parts = tf.split(vector, [-1, self._layout.shapes[LOG_VARIANCES][0]], num=2)
            for variable, part in zip(variables, parts, strict=True):
                variable.assign(part)
        return ()

    def save(self, _: object) -> OptimizerState:
        vectors = [[variable.value() for variable in group] for group in zip(*self._variables, strict=True)]
        return OptimizerState(*(tf.concat(parts, 0) for parts in vectors))

    def read_weights(self, _: object) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        vectors = [state.weights.value() for state in self._variables]
        weights = self._network_layout.split_tensor(vectors[0])
        return vectors, weights | dict(zip([LOG_VARIANCES], vectors[1:], strict=False))

    def apply_gradients(
        self, _: object, gradients: Sequence[Any], rate: tf.Tensor, decay: tf.Tensor | None
    ) -> tuple[()]:
        if decay is not None:
            self._variables[0].weights.assign(self._variables[0].weights * decay)
        for variables, gradient in zip(self._variables, gradients, strict=True):
            if self._rule == "adam":  # the same update in a quarter of the passes over memory
                tf.raw_ops.ResourceApplyAdam(
                    var=variables.weights.handle,
                    m=variables.first_moment.handle,
                    v=variables.second_moment.handle,
                    beta1_power=0.0,
                    beta2_power=0.0,
                    lr=rate,
                    beta1=_BETA_1,
                    beta2=_BETA_2,
                    epsilon=_EPSILON,
                    grad=gradient,
                )
            else:
                state = OptimizerState(*(variable.value() for variable in variables))
                for variable, value in zip(
                    variables, _apply_rule(self._rule, state, gradient, rate), strict=True
                ):
                    variable.assign(value)
        return ()
