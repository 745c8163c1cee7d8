"""The user's own Keras model, as a network that the compiled loop can train."""

import copy
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from paretune.errors import InputError
from paretune.features.preprocessor import Features, FeatureShapes
from paretune.networks.base import ForwardContext, Network, NetworkConfig, Shapes, Weights
from paretune.networks.keras_ops import get_input_name

# The training loop applies these itself, so they change a model only if its `build` function reads them.
_TRAINING_KEYS = frozenset(
    {"learning_rate", "optimizer", "schedule", "weight_decay", "batch_size", "epochs", "loss_balance"}
)
_COMPILE_WARNING = (
    "The `model` function calls compile(), which has no effect: paretune runs its own training loop. Set "
    "`optimizer` and `learning_rate` under `space` and each head's `loss` under `heads`, or use "
    "`train: FILE.py:FUNCTION` to search your own compile() and fit()."
)


@dataclass(frozen=True)
class InputDescription:
    tensor: keras.KerasTensor  # a `keras.Input` of that shape and type, ready to use
    shape: tuple[int, ...]
    dtype: str
    vocabulary_size: int | None = None  # for token ids, where 0 is padding


@dataclass(frozen=True)
class HeadDescription:
    kind: str
    units: int
    labels: tuple[str, ...]


class CustomNetwork(Network):
    def __init__(self, config: NetworkConfig) -> None:
        assert config.build_function is not None
        self._heads = {
            head.name: HeadDescription(head.column.kind, head.units, head.column.labels)
            for head in config.heads
        }
        self._feature_names, inputs = _describe_inputs(config.feature_shapes)
        arguments = _TrackedArguments(copy.deepcopy(config.trial_config.build_arguments))
        keras.utils.clear_session(free_memory=False)
        keras.utils.set_random_seed(config.seed % 2**31)
        self._model = config.build_function(arguments, inputs, self._heads)
        if not isinstance(self._model, keras.Model):
            raise InputError(
                f"The model function must return a keras.Model, not {type(self._model).__name__}."
            )
        if any(getattr(layer, "compiled", False) for layer in (self._model, *self._model.layers)):
            self.warnings = (_COMPILE_WARNING,)
        zeros = {name: keras.ops.zeros((2, *input.shape), input.dtype) for name, input in inputs.items()}
        self._check_outputs(self._model(zeros))
        unused_keys = _TRAINING_KEYS - arguments.read_keys
        used = {
            key: value for key, value in config.trial_config.build_arguments.items() if key not in unused_keys
        }
        self._trace_key = (repr(used), config.feature_shapes)

    @classmethod
    def from_config(cls, config: NetworkConfig) -> Self:
        return cls(config)

    @property
    def trace_key(self) -> Hashable:
        return self._trace_key

    @cached_property
    def shapes(self) -> Shapes:
        variables = self._model.trainable_variables
        return {f"weight/{index}": tuple(variable.shape) for index, variable in enumerate(variables)}

    @property
    def parameter_count(self) -> int:
        return self._model.count_params()

    @property
    def multiplication_count(self) -> float:
        return math.inf

    def initialize_weights(self, seed: int, initial_outputs: list[np.ndarray]) -> Weights:
        return {name: variable.numpy() for name, variable in self._get_variables().items()}

    def forward(
        self,
        weights: dict[str, tf.Tensor],
        variables: list[tf.Tensor],
        features: Features,
        context: ForwardContext,
    ) -> tuple[tf.Tensor, list[tf.Tensor], list[tf.Tensor]]:
        outputs, variables, penalties = self._model.stateless_call(
            [weights[name] for name in self.shapes],
            variables,
            self._get_inputs(features),
            training=context.is_training,
            return_losses=True,
        )
        joined = tf.concat([tf.cast(outputs[name], tf.float32) for name in self._heads], axis=1)
        return joined, variables, penalties

    def build_keras_outputs(self, weights: Weights, features: Features) -> list[Any]:
        for name, variable in self._get_variables().items():
            variable.assign(weights[name])
        # The name must be unique within an ensemble.
        self._model.name = f"network_{keras.backend.get_uid('network')}_{id(self)}"
        outputs = self._model(self._get_inputs(features))
        return [outputs[name] for name in self._heads]

    def _get_variables(self) -> dict[str, keras.Variable]:
        non_trainable = enumerate(self._model.non_trainable_variables)
        trainable = dict(zip(self.shapes, self._model.trainable_variables, strict=True))
        return trainable | {f"state/{index}": variable for index, variable in non_trainable}

    def _get_inputs(self, features: Features) -> dict[str, Any]:
        return {name: features[feature_name] for name, feature_name in self._feature_names.items()}

    def _check_outputs(self, outputs: Any) -> None:
        expected = {name: (head.units,) for name, head in self._heads.items()}
        actual: object = type(outputs).__name__
        if isinstance(outputs, dict):
            actual = {name: tuple(value.shape[1:]) for name, value in outputs.items()}
        if actual != expected:
            raise InputError(
                f"The model must return a dict by head, with row shapes {expected}, but gave {actual}."
            )


class _TrackedArguments(dict[str, Any]):
    """Records which keys are read. Overriding `__iter__` also routes copies and `**` through `__getitem__`."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.read_keys: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read_keys.add(key)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()

    def get(self, key: str, default: Any = None) -> Any:
        self.read_keys.add(key)
        return super().get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        self.read_keys.add(key)
        return super().setdefault(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.read_keys.add(key)
        return super().pop(key, *default)

    def items(self) -> Any:
        self.read_keys.update(self)
        return super().items()

    def values(self) -> Any:
        self.read_keys.update(self)
        return super().values()


def _describe_inputs(shapes: FeatureShapes) -> tuple[dict[str, str], dict[str, InputDescription]]:
    """Returns each input's name among the features, and its description."""
    feature_names: dict[str, str] = {}
    inputs: dict[str, InputDescription] = {}

    def add_input(
        name: str, feature_name: str, shape: tuple[int, ...], dtype: str, vocabulary_size: int | None = None
    ) -> None:
        tensor = keras.Input(shape, dtype=dtype, name=get_input_name(name, len(inputs)))
        feature_names[name], inputs[name] = (
            feature_name,
            InputDescription(tensor, shape, dtype, vocabulary_size),
        )

    for index, tokens in enumerate(shapes.tokens):
        add_input(tokens.column, f"ids/{index}", (tokens.length,), "int32", tokens.vocabulary_size)
    for index, (name, shape) in enumerate(shapes.arrays):
        add_input(name, f"array/{index}", shape, "float32")
    if shapes.dense:
        if "columns" in inputs:
            raise InputError(
                "A model's numeric input is named 'columns'. Rename the text or array of that name."
            )
        add_input("columns", "dense", (shapes.dense,), "float32")
    return feature_names, inputs
