"""The built-in network: a shared trunk, and a branch for each head."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from paretune.config.trial_config import Layer
from paretune.features.preprocessor import Features, FeatureShapes
from paretune.networks.base import ForwardContext, Network, NetworkConfig, Shapes, Weights
from paretune.networks.encoders import EmbeddingBag, LSTMEncoder

ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "linear": lambda values: values,
    "silu": lambda values: values * tf.sigmoid(values),
    **{name: getattr(tf.nn, name) for name in ("relu", "gelu", "elu", "selu", "tanh")},
}
_DENSE_WEIGHTS = ("kernel", "bias")


@dataclass(frozen=True)
class SharedBottomMLP(Network):
    features: FeatureShapes
    trunk: tuple[Layer, ...]
    branches: tuple[tuple[Layer, ...], ...]
    units: tuple[int, ...]  # of each head
    embedding_width: int = 64
    lstm_width: int = 128

    has_dynamic_widths = True

    @classmethod
    def from_config(cls, config: NetworkConfig) -> Self:
        trial_config, units = config.trial_config, tuple(head.units for head in config.heads)
        return cls(
            config.feature_shapes,
            trial_config.trunk,
            trial_config.branches,
            units,
            trial_config.embedding_width,
            trial_config.lstm_width,
        )

    @cached_property
    def blocks(self) -> dict[str, tuple[Layer, ...]]:
        """The hidden layers of the trunk and of each branch, by the prefix of their weights' names."""
        return {"trunk": self.trunk} | {f"branch/{head}": layers for head, layers in enumerate(self.branches)}

    @property
    def is_dense(self) -> bool:
        """Whether it has dense layers only, and so can be padded, stacked and compiled with XLA."""
        return not self.features.tokens and not self.features.arrays

    @cached_property
    def trace_key(self) -> Hashable:
        activations = [tuple(layer.activation for layer in layers) for layers in self.blocks.values()]
        return (*activations, *(type(encoder) for encoder in self._encoders))

    @cached_property
    def shapes(self) -> Shapes:
        shapes = {name: shape for encoder in self._encoders for name, shape in encoder.shapes.items()}

        def add_layer(name: str, fan_in: int, width: int) -> int:
            shapes.update({f"{name}/kernel": (fan_in, width), f"{name}/bias": (width,)})
            return width

        input_width = self.features.dense + sum(math.prod(shape) for _, shape in self.features.arrays)
        input_width += sum(encoder.width for encoder in self._encoders)
        branch_widths = self._apply_blocks(
            input_width,
            lambda name, fan_in, layer: add_layer(name, fan_in, layer.width),
            self._get_block_width,
        )
        for head, (fan_in, units) in enumerate(zip(branch_widths, self.units, strict=True)):
            add_layer(f"output/{head}", fan_in, units)
        return shapes

    @cached_property
    def parameter_count(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    @cached_property
    def multiplication_count(self) -> float:
        dense = sum(math.prod(shape) for name, shape in self.shapes.items() if not name.startswith("tokens"))
        return dense + sum(encoder.multiplication_count for encoder in self._encoders)

    def initialize_weights(self, seed: int, initial_outputs: list[np.ndarray]) -> Weights:
        rng = np.random.default_rng(seed)
        weights = {name: _draw_weights(rng, name, shape) for name, shape in self.shapes.items()}
        for encoder in self._encoders:
            encoder.adjust_initial_weights(weights, rng)
        # A linear head has no symmetry to break. From a random start, a search would tune its learning rate
        # to one seed's distance from the optimum, and a refit with another seed would stop short of it.
        for head, layers in enumerate(self.branches):
            if not (layers or self.trunk or self._encoders):
                weights[f"output/{head}/kernel"] *= 0
        weights |= {f"output/{head}/bias": outputs for head, outputs in enumerate(initial_outputs)}
        return {name: values.astype(np.float32) for name, values in weights.items()}

    @cached_property
    def packed_shapes(self) -> Shapes:
        """Without branches, all heads share one output layer, whose cost does not grow with their number."""
        if any(self.branches):
            return self.shapes
        fan_in, unit_count = self.shapes["output/0/kernel"][0], sum(self.units)
        hidden = {name: shape for name, shape in self.shapes.items() if not name.startswith("output")}
        return hidden | {"output/kernel": (fan_in, unit_count), "output/bias": (unit_count,)}

    def pack_weights(self, weights: Weights) -> Weights:
        if any(self.branches):
            return weights
        heads = range(len(self.units))
        return weights | {
            f"output/{kind}": np.concatenate([weights[f"output/{head}/{kind}"] for head in heads], axis=-1)
            for kind in _DENSE_WEIGHTS
        }

    def unpack_weights(self, packed: Weights) -> Weights:
        if any(self.branches):
            return packed
        return packed | {
            f"output/{head}/{kind}": values
            for kind in _DENSE_WEIGHTS
            for head, values in enumerate(np.split(packed[f"output/{kind}"], np.cumsum(self.units)[:-1], -1))
        }

    def forward(
        self,
        weights: dict[str, tf.Tensor],
        variables: list[tf.Tensor],
        features: Features,
        context: ForwardContext,
    ) -> tuple[tf.Tensor, list[tf.Tensor], list[tf.Tensor]]:
        def apply_linear(name: str, inputs: tf.Tensor) -> tf.Tensor:
            product, bias = tf.matmul(inputs, weights[f"{name}/kernel"]), weights[f"{name}/bias"]
            return tf.nn.bias_add(product, bias) if bias.shape.rank == 1 else product + bias[:, None, :]

        def apply_layer(name: str, inputs: tf.Tensor, layer: Layer) -> tf.Tensor:
            return context.apply_dropout(
                name, self._activate(name, layer, apply_linear(name, inputs), context)
            )

        inputs = self._flatten_inputs(features, tf.reshape)
        inputs += [
            context.apply_dropout(f"tokens/{encoder.index}", encoder.forward(weights, features))
            for encoder in self._encoders
        ]
        branch_outputs = self._apply_blocks(
            _concatenate(inputs),
            apply_layer,
            lambda block, outputs: self._select_output(block, outputs, context),
        )
        if not any(self.branches):
            return apply_linear("output", branch_outputs[0]), variables, []
        outputs = [apply_linear(f"output/{head}", values) for head, values in enumerate(branch_outputs)]
        return _concatenate(outputs), variables, []

    def build_keras_outputs(self, weights: Weights, features: Features) -> list[Any]:
        def apply_layer(name: str, inputs: Any, layer: Layer) -> Any:
            dense = keras.layers.Dense(layer.width, layer.activation, kernel_initializer="zeros")
            outputs = dense(inputs)
            dense.set_weights([weights[f"{name}/{kind}"] for kind in _DENSE_WEIGHTS])
            return outputs

        inputs = self._flatten_inputs(features, keras.ops.reshape)
        inputs += [encoder.build_keras_output(weights, features) for encoder in self._encoders]
        joined = keras.ops.concatenate(inputs, axis=1) if len(inputs) > 1 else inputs[0]
        branch_outputs = self._apply_blocks(joined, apply_layer, lambda block, outputs: outputs[-1])
        return [
            apply_layer(f"output/{head}", values, Layer(width=units, activation="linear"))
            for head, (values, units) in enumerate(zip(branch_outputs, self.units, strict=True))
        ]

    @cached_property
    def _encoders(self) -> list[EmbeddingBag]:
        return [
            LSTMEncoder(index, shape, self.embedding_width, self.lstm_width)
            if shape.is_sequence
            else EmbeddingBag(index, shape, self.embedding_width)
            for index, shape in enumerate(self.features.tokens)
        ]

    def _apply_blocks[T](
        self, inputs: T, apply_layer: Callable[[str, T, Layer], T], select: Callable[[str, list[T]], T]
    ) -> list[T]:
        """Returns each branch's output. `select` gets a block's input and then each of its layers' outputs."""

        def apply_block(block: str, block_inputs: T) -> T:
            outputs = [block_inputs]
            for index, layer in enumerate(self.blocks[block]):
                outputs.append(apply_layer(f"{block}/{index}", outputs[-1], layer))
            return select(block, outputs)

        trunk_output = apply_block("trunk", inputs)
        return [apply_block(f"branch/{head}", trunk_output) for head in range(len(self.branches))]

    def _flatten_inputs(self, features: Features, reshape: Callable[..., Any]) -> list[Any]:
        arrays = [
            reshape(features[f"array/{index}"], (-1, math.prod(shape)))
            for index, (_, shape) in enumerate(self.features.arrays)
        ]
        return ([features["dense"]] if "dense" in features else []) + arrays

    # Subclasses override these three to choose activations and depths at run time.

    def _activate(self, name: str, layer: Layer, values: tf.Tensor, context: ForwardContext) -> tf.Tensor:
        return ACTIVATIONS[layer.activation](values)

    def _select_output(self, block: str, outputs: list[tf.Tensor], context: ForwardContext) -> tf.Tensor:
        return outputs[-1]

    def _get_block_width(self, block: str, widths: list[int]) -> int:
        return widths[-1]


def _draw_weights(rng: np.random.Generator, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name.endswith("bias"):
        return np.zeros(shape)
    bound = 0.05 if name.endswith("embedding") else math.sqrt(6 / sum(shape))  # Keras' default initializers
    return rng.uniform(-bound, bound, shape)


def _concatenate(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat(tensors, axis=tensors[0].shape.rank - 1) if len(tensors) > 1 else tensors[0]
