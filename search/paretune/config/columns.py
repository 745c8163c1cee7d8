"""Descriptors of a run's input and target columns, as stored in run.json and card.json."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from paretune.config.schema import HeadKind, InputKind

FloatType = Literal["float32", "float64"]
LabelType = Literal["str", "int", "float", "bool"]


class Histogram(BaseModel):
    """An input column's distribution over the non-test rows.

    For numbers, the bins are in ascending order each edge and each open interval, and then the missing
    values. For labels, they are each of `labels`, the other known labels, and the unseen ones.
    """

    model_config = ConfigDict(frozen=True)

    row_count: int
    edges: tuple[float, ...] = ()
    labels: tuple[str, ...] = ()  # the most frequent ones
    counts: tuple[int, ...] = ()
    mean: float | None = None


class InputColumn(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    kind: InputKind
    labels: tuple[str, ...] = ()  # of a category or tags column, in the spelling that the model expects
    separator: str | None = None  # between tags in the table
    shape: tuple[int, ...] = (1,)
    float_type: FloatType = "float32"  # of the model's input, unless that is a string
    minimum: float | None = None  # over the non-test rows; for a date, in days since 1970-01-01
    maximum: float | None = None
    histogram: Histogram | None = None  # None in format 1
    packed_into: str | None = None  # on a wide table, the model's input that holds this column
    clip: bool = True  # whether values far outside the training range are clipped; False in format 1
    standardize: bool = False  # whether an array is standardized; True in format 1


class HeadColumn(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    kind: HeadKind
    labels: tuple[str, ...] = ()  # in the order of the probabilities; a binary head's are negative, positive
    label_type: LabelType = "str"  # of the predicted labels in a DataFrame or a Parquet file
    separator: str | None = None  # between a multilabel head's labels in the table
    threshold: float | None = None  # a probability at or above it gives the label
    loss: str
    objective: str  # a metric's name
    metrics: tuple[str, ...]
    transform: Literal["none", "log", "log1p"] = "none"
    output_activation: Literal["none", "relu", "sigmoid", "tanh"] = "none"
    is_non_negative: bool = False  # whether predictions are clipped at 0
    float_type: FloatType = "float32"  # of the model's output
    one_hot_loss_targets: bool = False  # the y_true of a custom multiclass loss; True in format 1
