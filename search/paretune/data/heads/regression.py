"""Head kinds whose target is a number."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from paretune.config.schema import HeadConfig
from paretune.data.heads.base import Head, Scaling, compute_binary_cross_entropy
from paretune.data.ops import Ops, Tensor, choose_float_type
from paretune.errors import InputError

if TYPE_CHECKING:
    from paretune.data.sources import Columns

_MAX_SAMPLE_SIZE = 400
_MIN_ZERO_COUNT, _MIN_ZERO_FRACTION = 3, 0.01  # that make 0 a lower bound and not just the smallest value
_ACTIVATION_RANGES = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "sigmoid": (0, 1), "tanh": (-1, 1)}
_SMOOTH_L1_WIDTH = 0.02  # in standard deviations of the target
_RESIDUAL_LOSSES: dict[str, Callable[[Ops, Tensor], Tensor]] = {
    "smooth_l1": lambda ops, x: ops.sqrt(ops.square(x) + _SMOOTH_L1_WIDTH**2) - _SMOOTH_L1_WIDTH,
    "mse": lambda ops, x: ops.square(x),
    "mae": lambda ops, x: ops.abs(x),
    "huber": lambda ops, x: ops.where(ops.abs(x) < 1, 0.5 * ops.square(x), ops.abs(x) - 0.5),
}


class _NumericHead(Head):
    def read_targets(self, table: Columns, options: HeadConfig) -> np.ndarray:
        return table.read_numbers(self.name)[:, None]

    @property
    def monitored_metric(self) -> str:
        by_objective = {"mae": "mae", "mse": "mse", "rmse": "mse", "r2": "mse"}
        return by_objective.get(self.column.objective, self.metrics[0])

    @property
    def loss_key(self) -> Hashable:
        column = self.column
        decoding = (column.transform, column.output_activation, column.is_non_negative)
        return column.kind, column.loss, self.monitored_metric, decoding

    def fit_constants(self, y_true: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        mean = np.average(y_true, axis=0, weights=weights)
        return dict.fromkeys(self.metrics, mean) | {"mae": _compute_quantiles(y_true, weights, [0.5])[0]}

    def get_constant_candidates(self, y_true: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        quantiles = _compute_quantiles(y_true, weights, np.linspace(0, 1, 41).tolist())
        midrange = (quantiles[0] + quantiles[-1]) / 2
        return [np.average(y_true, axis=0, weights=weights), midrange, *quantiles]

    def diagnose(
        self, held_out: tuple[np.ndarray, np.ndarray], training: tuple[np.ndarray, np.ndarray]
    ) -> dict[str, Any]:
        return {"held_out_pairs": _sample_pairs(*held_out), "training_pairs": _sample_pairs(*training)}

    def format_predictions(
        self, y_score: np.ndarray, *, typed: bool = False
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return y_score[:, 0], {}

    def make_usage_example(self) -> str:
        return f"print(float(outputs[{self.name!r}][0][0]))"


class Regression(_NumericHead):
    losses = tuple(_RESIDUAL_LOSSES)
    metrics = ("mae", "rmse", "mse", "r2")
    options = ("transform", "output_activation", "outliers")
    standardizes_targets = True

    @property
    def target_range(self) -> tuple[float, float]:
        low, high = _ACTIVATION_RANGES[self.column.output_activation]
        return (0 if self.column.is_non_negative or self.column.transform != "none" else low), high

    @classmethod
    def describe_column(cls, name: str, options: HeadConfig, table: Columns) -> dict[str, Any]:
        values, activation = table.read_numbers(name), options.output_activation
        zero_count = np.count_nonzero(values == 0)
        fields = {"float_type": choose_float_type(values)}
        if options.transform == "log":
            _require_range(table, name, values, 0, np.inf, "transform: log")
            return fields | {"transform": "log1p" if zero_count else "log", "is_non_negative": zero_count > 0}
        _require_range(
            table, name, values, *_ACTIVATION_RANGES[activation], f"output_activation: {activation}"
        )
        min_zero_count = max(_MIN_ZERO_COUNT, _MIN_ZERO_FRACTION * np.count_nonzero(~np.isnan(values)))
        is_non_negative = bool(zero_count >= min_zero_count and not (values < 0).any())
        return fields | {"output_activation": activation, "is_non_negative": is_non_negative}

    @classmethod
    def get_default_loss(cls, objective: str) -> str:
        return "smooth_l1" if objective == "mae" else "mse"

    def masks_outliers(self, options: HeadConfig) -> bool:
        return options.outliers == "mask" and self.column.transform == "none"

    def fit_scaling(self, y_true: np.ndarray) -> Scaling:
        values = self.encode_targets(y_true, Scaling())
        return Scaling(float(values.mean()), float(values.std()) or 1.0)

    def encode_targets(self, y_true: np.ndarray, scaling: Scaling) -> np.ndarray:
        if self.column.transform != "none":
            y_true = getattr(np, self.column.transform)(y_true)
        return (y_true - scaling.center) / scaling.scale

    def decode_outputs(self, ops: Ops, outputs: Tensor, scaling: Scaling) -> Tensor:
        column = self.column
        if column.float_type == "float64":
            outputs = ops.cast(outputs, "float64")
        if column.output_activation in ("sigmoid", "tanh"):
            values = getattr(ops, column.output_activation)(outputs)
        else:
            values = outputs * scaling.scale + scaling.center
        if column.output_activation == "relu" or column.is_non_negative:
            values = ops.maximum(values, 0.0)
        if column.transform == "none":
            return values
        return ops.exp(values) if column.transform == "log" else ops.expm1(values)

    def fit_initial_output(self, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.zeros(1)

    def compute_losses(
        self, ops: Ops, outputs: Tensor, targets: Tensor, scaling: Scaling
    ) -> tuple[Tensor, Tensor]:
        # In standardized units throughout: the loop's float32 cannot add a large center to a small residual.
        column, outputs = self.column, self._activate(ops, outputs, scaling)
        residual = outputs - targets
        loss = _RESIDUAL_LOSSES.get(column.loss, _RESIDUAL_LOSSES["mae"])(ops, residual)
        if column.is_non_negative:  # not in the loss, where the clip would stop the gradient
            residual = ops.maximum(outputs, -scaling.center / scaling.scale) - targets
        if column.transform != "none":  # exp(a) - exp(b) = exp(b) * expm1(a - b)
            exp_targets = ops.exp(targets * scaling.scale + scaling.center)
            residual = exp_targets * ops.expm1(residual * scaling.scale) / scaling.scale
        return loss, _RESIDUAL_LOSSES[self.monitored_metric](ops, residual)

    def get_custom_loss_arguments(
        self, ops: Ops, outputs: Tensor, targets: Tensor, scaling: Scaling
    ) -> tuple[Tensor, Tensor]:
        return targets, self._activate(ops, outputs, scaling)

    def _activate(self, ops: Ops, outputs: Tensor, scaling: Scaling) -> Tensor:
        """Applies `output_activation`, and returns standardized values."""
        activation = self.column.output_activation
        if activation == "none":
            return outputs
        if activation == "relu":
            return ops.maximum(outputs, -scaling.center / scaling.scale)
        return (getattr(ops, activation)(outputs) - scaling.center) / scaling.scale


class Score(_NumericHead):
    """Soft targets from 0 to 1."""

    metrics = ("log_loss", *Regression.metrics)

    @classmethod
    def describe_column(cls, name: str, options: HeadConfig, table: Columns) -> dict[str, Any]:
        _require_range(table, name, table.read_numbers(name), 0, 1, "kind: score")
        return {}

    def compute_losses(
        self, ops: Ops, outputs: Tensor, targets: Tensor, scaling: Scaling
    ) -> tuple[Tensor, Tensor]:
        loss = compute_binary_cross_entropy(ops, outputs, targets)
        if self.monitored_metric == "log_loss":
            return loss, loss
        return loss, _RESIDUAL_LOSSES[self.monitored_metric](ops, ops.sigmoid(outputs) - targets)


def _compute_quantiles(y_true: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    return np.quantile(y_true[:, 0], levels, weights=weights, method="inverted_cdf")[:, None]


def _sample_pairs(y_true: np.ndarray, y_pred: np.ndarray) -> dict[str, list[float]]:
    rows = np.flatnonzero(np.isfinite(y_pred[:, 0]))
    rows = rows[:: len(rows) // _MAX_SAMPLE_SIZE + 1]
    return {"y_true": y_true[rows, 0].tolist(), "y_pred": y_pred[rows, 0].tolist()}


def _require_range(
    table: Columns, name: str, values: np.ndarray, low: float, high: float, option: str
) -> None:
    if (is_outside := (values < low) | (values > high)).any():
        row = int(is_outside.argmax())
        raise InputError(
            f"{table.describe_cell(row, name)}: {values[row]:g} is outside {low:g} to {high:g}, which {option} needs."
        )
