"""Head kinds whose target is a label or a set of labels."""

import re
from abc import abstractmethod
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from paretune.config.columns import LabelType
from paretune.config.schema import HeadConfig
from paretune.data.heads.base import Head, Scaling, compute_binary_cross_entropy
from paretune.data.ops import Ops, Tensor
from paretune.errors import InputError, suggest_spelling
from paretune.io.cells import unify_labels

if TYPE_CHECKING:
    from paretune.data.sources import Columns

MAX_LABELS = 2000
_CHUNK_ROWS = 1024
_POSITIVE_LABELS = {"1", "true", "yes", "y", "t", "positive", "pos"}
# Only spellings that their type gives back: 007 and 1.50 are strings.
_LABEL_PATTERNS: dict[LabelType, re.Pattern[str]] = {
    "bool": re.compile(r"true|false", re.IGNORECASE),
    "int": re.compile(r"0|-?[1-9][0-9]{0,17}"),
    "float": re.compile(r"-?(0|[1-9][0-9]{0,8})(\.0|\.[0-9]{0,5}[1-9])?"),
}


class _ClassificationHead(Head):
    metrics = ("log_loss", "accuracy", "precision", "recall", "f1", "auc")
    options: ClassVar[tuple[str, ...]] = ("class_weights",)

    def resolve_options(self, options: HeadConfig) -> HeadConfig:
        if not isinstance(options.class_weights, dict):
            return options
        class_weights = {
            find_label(self.name, label, self.column.labels): weight
            for label, weight in options.class_weights.items()
        }
        return options.model_copy(update={"class_weights": class_weights})

    def compute_row_weights(self, y_true: np.ndarray, options: HeadConfig) -> np.ndarray:
        if options.class_weights is None:
            return np.ones(len(y_true))
        if options.class_weights == "balanced":
            counts = self._count_rows_by_label(y_true)
            class_weights = counts.mean() / np.maximum(counts, 1)
        else:
            class_weights = np.array([options.class_weights.get(label, 1.0) for label in self.column.labels])
        return self._gather_class_weights(y_true, class_weights)

    @abstractmethod
    def _count_rows_by_label(self, y_true: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _gather_class_weights(self, y_true: np.ndarray, class_weights: np.ndarray) -> np.ndarray: ...

    def make_usage_example(self) -> str:
        return f"print(outputs[{self.name!r}][0].numpy())  # probabilities, in the order of the card's labels"


class _SingleLabelHead(_ClassificationHead):
    """`y_true` is the label's index in `column.labels`."""

    is_stratified = True

    def read_targets(self, table: Columns, options: HeadConfig) -> np.ndarray:
        indexes = pd.Index(self.column.labels).get_indexer(
            table.read_unified_labels(self.name, self.column.labels)
        )
        return np.where(indexes < 0, np.nan, indexes)[:, None]

    def _count_rows_by_label(self, y_true: np.ndarray) -> np.ndarray:
        return np.bincount(y_true[:, 0].astype(int), minlength=len(self.column.labels))

    def _gather_class_weights(self, y_true: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
        return class_weights[y_true[:, 0].astype(int)]

    def diagnose(
        self, held_out: tuple[np.ndarray, np.ndarray], training: tuple[np.ndarray, np.ndarray]
    ) -> dict[str, Any]:
        y_true, y_pred = (values[:, 0].astype(int) for values in held_out)
        size = len(self.column.labels)
        return {
            "confusion": np.bincount(y_true * size + y_pred, minlength=size**2).reshape(size, -1).tolist()
        }

    def _get_labels(self, y_pred: np.ndarray, typed: bool) -> np.ndarray:
        labels = np.array(self.column.labels, dtype=object)
        if typed and self.column.label_type == "bool":
            labels = np.array([label.casefold() == "true" for label in labels])
        elif typed and self.column.label_type != "str":
            labels = labels.astype(self.column.label_type)
        return labels[y_pred[:, 0].astype(int)]


class Binary(_SingleLabelHead):
    options = ("class_weights", "positive")
    tunes_threshold = True

    @classmethod
    def describe_column(cls, name: str, options: HeadConfig, table: Columns) -> dict[str, Any]:
        labels = get_binary_labels(name, table)
        if len(labels) != 2:
            raise InputError(f"The binary head {name!r} needs 2 labels, but has {len(labels)}: {labels[:6]}.")
        default = next((label for label in labels if label.casefold() in _POSITIVE_LABELS), labels[1])
        positive = default if options.positive is None else find_label(name, options.positive, labels)
        return {
            "labels": tuple(sorted(labels, key=lambda label: label == positive)),
            "label_type": _infer_label_type(name, labels, table),
            "threshold": 0.5,
        }

    def resolve_options(self, options: HeadConfig) -> HeadConfig:
        return super().resolve_options(options).model_copy(update={"positive": self.column.labels[1]})

    @property
    def loss_key(self) -> Hashable:
        return self.column.kind, self.column.loss

    def compute_losses(
        self, ops: Ops, outputs: Tensor, targets: Tensor, scaling: Scaling
    ) -> tuple[Tensor, Tensor]:
        loss = compute_binary_cross_entropy(ops, outputs, targets)
        return loss, loss

    def predict_targets(self, y_score: np.ndarray, threshold: float = 0.5) -> np.ndarray:
        return (y_score >= threshold).astype(np.float32)

    def fit_constants(self, y_true: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        prior = np.average(y_true, axis=0, weights=weights)
        return _make_indicator_constants(prior, mode=prior.round())

    def format_predictions(
        self, y_score: np.ndarray, *, typed: bool = False
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        threshold = 0.5 if self.column.threshold is None else self.column.threshold
        labels = self._get_labels(self.predict_targets(y_score, threshold), typed)
        return labels, {self.column.labels[1]: y_score[:, 0]}

    def make_usage_example(self) -> str:
        negative, positive = self.column.labels
        return f"print({positive!r} if outputs[{self.name!r}][0][0] >= {self.column.threshold} else {negative!r})"


class Multiclass(_SingleLabelHead):
    is_exclusive = True

    @property
    def units(self) -> int:
        return len(self.column.labels)

    @classmethod
    def describe_column(cls, name: str, options: HeadConfig, table: Columns) -> dict[str, Any]:
        labels = _sort_labels(name, set(table.read_unified_labels(name)))
        return {"labels": labels, "label_type": _infer_label_type(name, labels, table)}

    def decode_outputs(self, ops: Ops, outputs: Tensor, scaling: Scaling) -> Tensor:
        return ops.softmax(outputs)

    def fit_initial_output(self, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
        logits = np.log(self._fit_prior(y_true, weights).clip(1e-3 / self.units))
        return logits - logits.mean()

    @property
    def monitored_metric(self) -> str:
        return "accuracy" if self.column.objective == "accuracy" else "log_loss"

    def compute_losses(
        self, ops: Ops, outputs: Tensor, targets: Tensor, scaling: Scaling
    ) -> tuple[Tensor, Tensor]:
        one_hot = ops.one_hot(targets[..., 0], self.units)
        loss = -ops.sum(one_hot * ops.log_softmax(outputs), axis=-1, keepdims=True)
        if self.monitored_metric == "log_loss":
            return loss, loss
        y_pred = ops.cast(ops.argmax(outputs, axis=-1), "float32")[..., None]
        return loss, ops.cast(ops.not_equal(y_pred, targets), "float32")

    def get_custom_loss_arguments(
        self, ops: Ops, outputs: Tensor, targets: Tensor, scaling: Scaling
    ) -> tuple[Tensor, Tensor]:
        if self.column.one_hot_loss_targets:
            return ops.one_hot(targets[..., 0], self.units), outputs
        return ops.cast(targets, "int32"), outputs

    def predict_targets(self, y_score: np.ndarray, threshold: float = 0.5) -> np.ndarray:
        # In chunks, because argmax copies a broadcast array.
        chunks = np.array_split(y_score, len(y_score) // _CHUNK_ROWS + 1)
        return np.concatenate([chunk.argmax(axis=1) for chunk in chunks])[:, None]

    def expand_targets(self, y_true: np.ndarray) -> np.ndarray:
        return (y_true == np.arange(self.units)).astype(np.float32)

    def fit_constants(self, y_true: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        return dict.fromkeys(self.metrics, self._fit_prior(y_true, weights).astype(np.float32))

    def _fit_prior(self, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(y_true[:, 0].astype(int), weights, self.units) / weights.sum()

    def format_predictions(
        self, y_score: np.ndarray, *, typed: bool = False
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        labels = self._get_labels(self.predict_targets(y_score), typed)
        return labels, dict(zip(self.column.labels, y_score.T, strict=True))


class Multilabel(_ClassificationHead):
    """`y_true` is an indicator for each label."""

    options = ("class_weights", "empty")
    is_multilabel = True

    @property
    def units(self) -> int:
        return len(self.column.labels)

    @property
    def _separator(self) -> str:
        return self.column.separator or "|"

    @classmethod
    def describe_column(cls, name: str, options: HeadConfig, table: Columns) -> dict[str, Any]:
        separator = table.find_tag_separator(name)
        labels = _sort_labels(name, {tag for tags in table.read_tags(name, separator) for tag in tags})
        return {"labels": labels, "separator": separator, "threshold": 0.5}

    def read_targets(self, table: Columns, options: HeadConfig) -> np.ndarray:
        indexes = {label: index for index, label in enumerate(self.column.labels)}
        y_true = np.zeros((len(table), self.units), np.float32)
        for row, tags in enumerate(table.read_tags(self.name, self._separator, self.column.labels)):
            y_true[row, [indexes[tag] for tag in tags if tag in indexes]] = 1
        if options.empty == "missing":
            y_true[~y_true.any(axis=1)] = np.nan
        return y_true

    def _count_rows_by_label(self, y_true: np.ndarray) -> np.ndarray:
        return np.count_nonzero(y_true, axis=0)

    def _gather_class_weights(self, y_true: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
        """The mean over a row's labels, and 1 for a row without any."""
        label_counts = y_true.sum(axis=1)
        return np.where(label_counts > 0, y_true @ class_weights / np.maximum(label_counts, 1), 1)

    def compute_losses(
        self, ops: Ops, outputs: Tensor, targets: Tensor, scaling: Scaling
    ) -> tuple[Tensor, Tensor]:
        loss = ops.mean(compute_binary_cross_entropy(ops, outputs, targets), axis=-1, keepdims=True)
        return loss, loss

    def predict_targets(self, y_score: np.ndarray, threshold: float = 0.5) -> np.ndarray:
        return (y_score >= threshold).astype(np.float32)

    def fit_constants(self, y_true: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        codes, _ = pd.factorize(np.array([row.tobytes() for row in np.packbits(y_true > 0, axis=1)], object))
        mode = y_true[np.argmax(codes == np.bincount(codes, weights).argmax())]
        return _make_indicator_constants(np.average(y_true, axis=0, weights=weights), mode)

    def diagnose(
        self, held_out: tuple[np.ndarray, np.ndarray], training: tuple[np.ndarray, np.ndarray]
    ) -> dict[str, Any]:
        """For each label: true negatives, false positives, false negatives, true positives."""
        y_true, y_pred = held_out
        codes = (2 * y_true + y_pred).astype(np.int8)
        return {"confusion": [np.bincount(column, minlength=4).tolist() for column in codes.T]}

    def count_labels(self, confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        _, false_positives, false_negatives, true_positives = confusion.T
        return true_positives, true_positives + false_positives, true_positives + false_negatives

    def select_confusion(self, confusion: np.ndarray, label_indexes: np.ndarray) -> np.ndarray:
        return confusion[label_indexes]

    def format_predictions(
        self, y_score: np.ndarray, *, typed: bool = False
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        labels = np.array(self.column.labels, dtype=object)
        joined = [self._separator.join(labels[row]) for row in y_score >= 0.5]
        return np.array(joined, dtype=object), dict(zip(labels, y_score.T, strict=True))


def get_binary_labels(name: str, table: Columns) -> tuple[str, ...]:
    """Returns the column's labels. Beside two numbers or booleans, a marker such as NA is not a label."""
    labels = table.read_unified_labels(name)
    if len(set(labels) - {""}) > 2 and table.holds_numbers(name):
        labels = labels[~np.isnan(table.read_numbers(name))]
    return _sort_labels(name, set(labels))


def find_label(head_name: str, spelling: str, labels: tuple[str, ...]) -> str:
    if (label := unify_labels([spelling], labels)[0]) not in labels:
        raise InputError(
            f"The head {head_name!r} has no label {spelling!r}.{suggest_spelling(spelling, labels)}"
        )
    return label


def _sort_labels(name: str, labels: set[str]) -> tuple[str, ...]:
    labels -= {""}
    if len(labels) > MAX_LABELS:
        raise InputError(
            f"The head {name!r} has {len(labels):,} different labels; the limit is {MAX_LABELS:,}."
        )
    try:
        return tuple(sorted(sorted(labels), key=float))
    except ValueError:
        return tuple(sorted(labels))


def _infer_label_type(name: str, labels: tuple[str, ...], table: Columns) -> LabelType:
    if table.is_typed_string(name):
        return "str"
    for label_type, pattern in _LABEL_PATTERNS.items():
        if all(pattern.fullmatch(label) for label in labels):
            return label_type
    return "str"


def _make_indicator_constants(prior: np.ndarray, mode: np.ndarray) -> dict[str, np.ndarray]:
    """Never predicting a label scores 0 in its precision, recall and F1, so their constant is always positive."""
    positive = dict.fromkeys(("precision", "recall", "f1"), np.ones_like(prior))
    return {"log_loss": prior, "auc": prior, "accuracy": mode} | positive
