"""The interface of a network family, as the training loop and the export use it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import tensorflow as tf

from paretune.config.trial_config import TrialConfig
from paretune.data.heads import Head
from paretune.features.preprocessor import Features, FeatureShapes

Weights = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class NetworkConfig:
    """Everything that a network is built from."""

    trial_config: TrialConfig
    feature_shapes: FeatureShapes
    heads: Sequence[Head]
    seed: int
    build_function: Callable[..., Any] | None = None  # the function that `model` names

    @property
    def family(self) -> str:
        return "mlp" if self.build_function is None else "custom"


@dataclass(frozen=True)
class ForwardContext:
    is_training: bool = False
    apply_dropout: Callable[[str, tf.Tensor], tf.Tensor] = lambda layer_name, values: values
    switches: Mapping[str, tf.Tensor] = field(default_factory=dict)  # see `Network.get_switches`


class Network(ABC):
    """Weights have two layouts: `shapes` in a checkpoint, and `packed_shapes` in the training loop."""

    warnings: tuple[str, ...] = ()  # for the user
    has_dynamic_widths = False  # whether `forward` can be traced without knowing the weights' shapes

    @classmethod
    @abstractmethod
    def from_config(cls, config: NetworkConfig) -> Self: ...

    @property
    @abstractmethod
    def trace_key(self) -> Hashable:
        """Equal for networks whose `forward` gives the same graph, apart from the weights' shapes."""

    @property
    @abstractmethod
    def shapes(self) -> Shapes:
        """The shapes of the trainable weights."""

    @property
    @abstractmethod
    def parameter_count(self) -> int: ...

    @property
    @abstractmethod
    def multiplication_count(self) -> float:
        """An estimate for the forward pass of one row; infinite if unknown."""

    @abstractmethod
    def initialize_weights(self, seed: int, initial_outputs: list[np.ndarray]) -> Weights:
        """Returns the trainable weights, then any non-trainable variables, such as moving averages."""

    @abstractmethod
    def forward(
        self,
        weights: dict[str, tf.Tensor],
        variables: list[tf.Tensor],
        features: Features,
        context: ForwardContext,
    ) -> tuple[tf.Tensor, list[tf.Tensor], list[tf.Tensor]]:
        """Returns the outputs, ([members,] rows, units of all heads), the new variables and any penalties."""

    @abstractmethod
    def build_keras_outputs(self, weights: Weights, features: Features) -> list[Any]:
        """Applies the same computation as Keras layers, and returns each head's output."""

    @property
    def packed_shapes(self) -> Shapes:
        return self.shapes

    def pack_weights(self, weights: Weights) -> Weights:
        return weights

    def unpack_weights(self, packed: Weights) -> Weights:
        return packed

    def get_switches(self, member: Network) -> dict[str, np.ndarray]:
        """Returns the run-time values that make `forward` compute `member`, which this network contains."""
        return {}
