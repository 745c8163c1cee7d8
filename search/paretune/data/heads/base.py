"""The interface of a head kind.

`y_true` has shape (rows, `target_width`), with NaN for a missing label; methods that take `weights` or
`y_score` expect labeled rows only. `outputs` are the network's logits or standardized values, `y_score`
is their decoding to probabilities or the table's units, and `y_pred` is a prediction shaped like `y_true`.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from paretune.config.columns import HeadColumn
from paretune.config.schema import HeadConfig
from paretune.data.ops import Ops, Tensor

if TYPE_CHECKING:
    from paretune.data.sources import Columns


@dataclass(frozen=True)
class Scaling:
    """An output z stands for `center + scale * z`, before any activation or inverse transform."""

    center: float = 0.0
    scale: float = 1.0


class Head(ABC):
    losses: ClassVar[tuple[str, ...]] = ("cross_entropy",)
    metrics: ClassVar[tuple[str, ...]]  # the first is the default objective
    options: ClassVar[tuple[str, ...]] = ()  # the keys of `HeadConfig` that not every kind takes
    is_stratified: ClassVar[bool] = False  # whether a random split is stratified by this head
    is_exclusive: ClassVar[bool] = False  # whether `y_true` is a class index, with one unit for each class
    is_multilabel: ClassVar[bool] = False
    tunes_threshold: ClassVar[bool] = False
    standardizes_targets: ClassVar[bool] = False

    def __init__(self, column: HeadColumn) -> None:
        self.column = column
        self.name = column.name

    @property
    def units(self) -> int:
        """The width of `outputs` and `y_score`."""
        return 1

    @property
    def target_width(self) -> int:
        return 1 if self.is_exclusive else self.units

    @property
    def target_range(self) -> tuple[float, float]:
        """The bounds of `y_score`."""
        return 0, 1

    # Reading

    @classmethod
    @abstractmethod
    def describe_column(cls, name: str, options: HeadConfig, table: Columns) -> dict[str, Any]:
        """Returns the fields of `HeadColumn` that depend on the data."""

    @classmethod
    def get_default_loss(cls, objective: str) -> str:
        return cls.losses[0]

    def resolve_options(self, options: HeadConfig) -> HeadConfig:
        """Returns `options` with each label in the column's spelling."""
        return options

    @abstractmethod
    def read_targets(self, table: Columns, options: HeadConfig) -> np.ndarray:
        """Returns `y_true`."""

    def masks_outliers(self, options: HeadConfig) -> bool:
        return False

    # Training

    def fit_scaling(self, y_true: np.ndarray) -> Scaling:
        return Scaling()

    def encode_targets(self, y_true: np.ndarray, scaling: Scaling) -> np.ndarray:
        """Returns the `targets` of `compute_losses`."""
        return y_true

    def decode_outputs(self, ops: Ops, outputs: Tensor, scaling: Scaling) -> Tensor:
        """Returns `y_score`."""
        return ops.sigmoid(outputs)

    def fit_initial_output(self, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns the output bias, (units,), at which an untrained network predicts the mean."""
        prior = np.average(y_true, axis=0, weights=weights).clip(1e-3, 1 - 1e-3)
        return np.log(prior / (1 - prior))

    def compute_row_weights(self, y_true: np.ndarray, options: HeadConfig) -> np.ndarray:
        """Returns each labeled row's factor on the loss, from `options.class_weights`."""
        return np.ones(len(y_true))

    @property
    def monitored_metric(self) -> str:
        """The metric that selects the best epoch: a mean over rows that is, or approximates, the objective."""
        return self.metrics[0]

    @property
    def loss_key(self) -> Hashable:
        """Adjacent heads with equal keys share one `compute_losses` call, concatenated on the last axis."""
        return self.name

    @abstractmethod
    def compute_losses(
        self, ops: Ops, outputs: Tensor, targets: Tensor, scaling: Scaling
    ) -> tuple[Tensor, Tensor]:
        """Returns each row's loss and error, both (..., rows, 1).

        The error is `monitored_metric` on targets divided by `scaling.scale`, or 1 minus it for accuracy.
        """

    def get_custom_loss_arguments(
        self, ops: Ops, outputs: Tensor, targets: Tensor, scaling: Scaling
    ) -> tuple[Tensor, Tensor]:
        return targets, outputs

    # Scoring

    def predict_targets(self, y_score: np.ndarray, threshold: float = 0.5) -> np.ndarray:
        """Returns `y_pred`."""
        return y_score

    def expand_targets(self, y_true: np.ndarray) -> np.ndarray:
        """Returns `y_true` in the shape of `y_score`, as a custom objective takes it."""
        return y_true

    @abstractmethod
    def fit_constants(self, y_true: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the best constant `y_score`, (units,), for each of `metrics`."""

    def get_constant_candidates(self, y_true: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """Returns the candidates for the dummy predictor of a custom objective."""
        return list(self.fit_constants(y_true, weights).values())

    @abstractmethod
    def diagnose(
        self, held_out: tuple[np.ndarray, np.ndarray], training: tuple[np.ndarray, np.ndarray]
    ) -> dict[str, Any]:
        """Returns this head's entries in `storage.records.Diagnostics`, from (`y_true`, `y_pred`) pairs."""

    def count_labels(self, confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the true, predicted and actual positives by label, from the `confusion` of `diagnose`."""
        return confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)

    def select_confusion(self, confusion: np.ndarray, label_indexes: np.ndarray) -> np.ndarray:
        return confusion[np.ix_(label_indexes, label_indexes)]

    # Inference

    @abstractmethod
    def format_predictions(
        self, y_score: np.ndarray, *, typed: bool = False
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Returns the head's output column and the probabilities by label.

        Labels are of `column.label_type` if `typed` is set, and otherwise the table's own strings.
        """

    @abstractmethod
    def make_usage_example(self) -> str:
        """Returns a Python statement that prints this head's prediction from the model's `outputs`."""


def compute_binary_cross_entropy(ops: Ops, logits: Tensor, targets: Tensor) -> Tensor:
    return ops.softplus(logits) - logits * targets
