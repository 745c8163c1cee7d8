"""One trial's network and training hyperparameters."""

import itertools
import json
import math
from typing import Annotated, Any, Literal

from pydantic import Field

from paretune.config.validation import Section

# Each maps 0 to 0, so a stack can pad a layer with units that output 0.
Activation = Literal["relu", "silu", "gelu", "elu", "selu", "tanh", "linear"]
Width = Annotated[int, Field(ge=1, le=8192)]
MAX_DEPTH = 32
Depth = Annotated[int, Field(ge=0, le=MAX_DEPTH)]
LossWeight = Annotated[float, Field(ge=0)]
Scalar = bool | int | float | str
Value = Scalar | tuple[Scalar, ...]  # a tuple is a list-valued choice, such as layer widths

STEP_OVERHEAD_SECONDS = 1e-4
_FLOPS_PER_SECOND = 6e10
_OPTIMIZER_ROWS = 32  # a step's pass over the optimizer state costs about as much as this many more rows


class Layer(Section):
    width: Width
    activation: Activation


class TrainingConfig(Section):
    """The defaults are those of plain Keras. Only a baseline relies on them."""

    activation: Activation = "relu"
    learning_rate: Annotated[float, Field(gt=0)] = 0.001
    optimizer: Literal["adam", "adamw", "rmsprop", "sgd"] = "adam"
    schedule: Literal["constant", "cosine"] = "constant"
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    batch_size: Annotated[int, Field(ge=1, le=65536)] = 32
    epochs: Annotated[int, Field(ge=1, le=1_000_000)] = 50
    loss_balance: Literal["fixed", "uncertainty"] = "fixed"
    numeric_encoding: Literal["standard", "robust", "piecewise", "periodic"] = "standard"
    text_encoder: Literal["tfidf", "pooled", "lstm"] = "tfidf"
    vocabulary: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000
    embedding_width: Width = 64
    lstm_width: Width = 128


class TrialConfig(TrainingConfig):
    trunk: tuple[Layer, ...] = ()
    branches: tuple[tuple[Layer, ...], ...]  # in the order of the heads
    loss_weights: tuple[float, ...]  # they sum to 1
    build_arguments: dict[str, Any] = {}  # what the user's `build` or `train` function receives

    def count_dense_weights(self, input_width: int, unit_count: int) -> int:
        """An estimate that needs no network: the heads are taken to have equally many of the `unit_count` outputs."""
        trunk = [input_width, *(layer.width for layer in self.trunk)]
        head_width = math.ceil(unit_count / len(self.branches))
        branches = [[trunk[-1], *(layer.width for layer in layers), head_width] for layers in self.branches]
        return sum(math.prod(pair) for widths in (trunk, *branches) for pair in itertools.pairwise(widths))

    @property
    def identity(self) -> str:
        """Equal for two configurations that train identically."""
        unused = {"activation"} | (set() if self.text_encoder == "lstm" else {"lstm_width"})
        values = self.model_dump(exclude=unused)
        if self.optimizer == "adamw":  # weight decay is decoupled in both
            values["optimizer"] = values["build_arguments"]["optimizer"] = "adam"
        values["build_arguments"].setdefault("optimizer", values["optimizer"])
        return json.dumps(values, sort_keys=True)


def count_step_flops(multiplication_count: float, batch_size: int) -> float:
    """`multiplication_count` is that of one row's forward pass."""
    return 6 * multiplication_count * (batch_size + _OPTIMIZER_ROWS)


def estimate_step_seconds(multiplication_count: float, batch_size: int) -> float:
    """On a nominal core. No clock has a part, so a choice that rests on this repeats."""
    return STEP_OVERHEAD_SECONDS + count_step_flops(multiplication_count, batch_size) / _FLOPS_PER_SECOND
