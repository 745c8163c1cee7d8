"""The registry of input kinds. Each reads its column, fits a state on training rows, and encodes."""

import math
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from paretune.config.columns import InputColumn
from paretune.data.ops import Ops, Tensor, choose_float_type, fits_float32

if TYPE_CHECKING:
    from paretune.data.sources import Columns

_MAX_ONE_HOT_LEVELS = 64
_MAX_LEVELS = 20_000
_MAX_TAGS = 512
_MIN_TREND_DAYS = 730  # over a shorter range, a network cannot separate a trend from the season

type InputState = dict[str, Any]  # fitted statistics, serializable as JSON


@dataclass(frozen=True)
class Tokens:
    """Ids of shape (rows, length), with 0 for padding. A bag has `weights`; a sequence has none."""

    ids: Tensor
    weights: Tensor | None
    vocabulary_size: int


@dataclass
class EncodedInputs:
    """Accumulates the encodings of all columns. Tensors have rows on the first axis."""

    numbers: list[Tensor] = field(default_factory=list)  # the input of the numeric encoding
    max_z_scores: list[float] = field(default_factory=list)  # where each column of `numbers` is clipped
    texts: dict[str, Tensor] = field(default_factory=dict)  # the input of the text encoding
    dense: list[Tensor] = field(default_factory=list)
    tokens: dict[str, Tokens] = field(default_factory=dict)
    arrays: dict[str, Tensor] = field(default_factory=dict)


class Input(ABC):
    is_numeric: ClassVar[bool] = False  # whether a cell is one number, which the numeric encoding takes
    is_continuous: ClassVar[bool] = False  # whether that number can take more than two values
    reports_outliers: ClassVar[bool] = False
    is_category: ClassVar[bool] = False  # whether a cell is one label
    is_text: ClassVar[bool] = False
    is_array: ClassVar[bool] = False
    splits_strings: ClassVar[bool] = False  # ONNX and LiteRT have no operation for that

    def __init__(self, column: InputColumn) -> None:
        self.column = column
        self.name = column.name

    @property
    def dtype(self) -> str:
        """Of the Keras model's input."""
        return self.column.float_type if self.is_numeric or self.is_array else "string"

    @property
    def serving_dtype(self) -> str:
        """Of the input in SavedModel, ONNX and LiteRT."""
        return self.dtype

    @property
    def packed_name(self) -> str | None:
        """Equal for the columns that can share one model input (see `data.model_inputs`)."""
        return None

    @classmethod
    def describe_column(cls, column: InputColumn, table: Columns) -> InputColumn:
        """Returns `column` with the fields that are needed to read it identically from any table."""
        return column

    @abstractmethod
    def read_values(self, table: Columns) -> np.ndarray:
        """Returns shape (rows, *column.shape), as the Keras model takes it."""

    def find_unseen_labels(self, values: np.ndarray) -> np.ndarray:
        """Returns a mask of the rows of `values` that hold a label which the training table did not."""
        return np.zeros(len(values), bool)

    def format_number(self, value: float, digit_count: int) -> str:
        """Formats a statistic of the column, such as its mean, for a message."""
        return f"{value:.{digit_count}g}"

    def fit_state(self, training_values: np.ndarray) -> InputState:
        """For a packed input, `training_values` has several columns."""
        return {}

    @abstractmethod
    def encode_values(self, ops: Ops, values: Tensor, state: InputState, encoded: EncodedInputs) -> None:
        """Adds this column's tensors to `encoded`."""

    @abstractmethod
    def make_usage_example(self) -> str:
        """Returns a Python expression for one row, then a comma. The variable `missing` holds NaN."""


class Number(Input):
    is_numeric = True
    is_continuous = True
    reports_outliers = True
    _max_z_score: ClassVar[float] = 10  # a uniform column extrapolates by 2.4 times its range
    _usage_comment: ClassVar[str] = ""

    @property
    def packed_name(self) -> str | None:
        return "numbers" if self.dtype == "float32" else "float64_numbers"

    @classmethod
    def describe_column(cls, column: InputColumn, table: Columns) -> InputColumn:
        values = table.read_numbers(column.name)
        if np.array_equal(values, values.astype(np.float32), equal_nan=True):
            return column
        return column.model_copy(update={"float_type": choose_float_type(values)})

    def read_values(self, table: Columns) -> np.ndarray:
        return table.read_numbers(self.name).astype(self.dtype)[:, None]

    def fit_state(self, training_values: np.ndarray) -> InputState:
        if self.dtype == "float32":
            return {}
        columns = (np.sort(values[~np.isnan(values)]) for values in training_values.T)
        medians = np.array([values[(len(values) - 1) // 2] if len(values) else 0 for values in columns])
        offsets = self._round_offsets(medians.astype(float))
        return {"offset": offsets if len(offsets) > 1 else offsets.item()}

    def _round_offsets(self, medians: np.ndarray) -> np.ndarray:
        return medians

    def encode_values(self, ops: Ops, values: Tensor, state: InputState, encoded: EncodedInputs) -> None:
        self._add_number(
            encoded, ops.cast(values - state["offset"], "float32") if "offset" in state else values, state
        )

    def _add_number(self, encoded: EncodedInputs, values: Tensor, state: InputState) -> None:
        encoded.numbers.append(values)
        max_z_scores = state.get("max_z_scores", [self._max_z_score] * values.shape[1])
        encoded.max_z_scores += max_z_scores if self.column.clip else [math.inf] * values.shape[1]

    def make_usage_example(self) -> str:
        dtype = ", tf.float64" if self.dtype == "float64" else ""
        return f"tf.constant([[missing]]{dtype}),{self._usage_comment}"


class Boolean(Number):
    is_continuous = False
    reports_outliers = False
    _usage_comment = "  # 1 for true"


class Date(Number):
    """Days since 1970-01-01, and the phase within the week, the year and the day."""

    reports_outliers = False
    _max_z_score = 5  # a uniform column extrapolates by about its range
    _usage_comment = "  # days since 1970-01-01"

    @classmethod
    def describe_column(cls, column: InputColumn, table: Columns) -> InputColumn:
        # float32 days are 2.8 minutes apart in this century, which resolves whole hours only.
        hours = table.read_days(column.name) * 24
        has_minutes = (np.abs(hours - hours.round()) > 1e-6).any()
        return column.model_copy(update={"float_type": "float64"}) if has_minutes else column

    @property
    def packed_name(self) -> str | None:
        return "dates" if self.dtype == "float32" else "float64_dates"

    @property
    def serving_dtype(self) -> str:
        """float32, which LiteRT needs, unless the training range is too short for its resolution."""
        low, high = self.column.minimum, self.column.maximum
        return "float32" if low is not None and high is not None and fits_float32(low, high) else self.dtype

    def read_values(self, table: Columns) -> np.ndarray:
        return table.read_days(self.name).astype(self.dtype)[:, None]

    def format_number(self, value: float, digit_count: int) -> str:
        return str(np.datetime64(math.floor(value), "D"))

    def fit_state(self, training_values: np.ndarray) -> InputState:
        periods = [7.0, 365.25] + ([1.0] if np.nansum(training_values % 1) else [])
        day_counts = np.fmax.reduce(training_values) - np.fmin.reduce(training_values)
        max_z_scores = np.where(day_counts >= _MIN_TREND_DAYS, self._max_z_score, 0).tolist()
        return super().fit_state(training_values) | {"periods": periods, "max_z_scores": max_z_scores}

    def _round_offsets(self, medians: np.ndarray) -> np.ndarray:
        """Whole days, which float32 represents exactly, so that they also apply in `serving_dtype`."""
        return np.floor(medians).astype(np.float32)

    def encode_values(self, ops: Ops, values: Tensor, state: InputState, encoded: EncodedInputs) -> None:
        super().encode_values(ops, values, state, encoded)
        for period in state["periods"]:
            angle = ops.cast(ops.mod(values, period), "float32") * (2 * np.pi / period)
            self._add_number(encoded, ops.sin(angle), state)
            self._add_number(encoded, ops.cos(angle), state)


class Category(Input):
    is_category = True

    @property
    def packed_name(self) -> str | None:
        return "categories" if len(self.column.labels) <= _MAX_ONE_HOT_LEVELS else None

    @classmethod
    def describe_column(cls, column: InputColumn, table: Columns) -> InputColumn:
        counts = Counter(table.read_unified_labels(column.name))
        return column.model_copy(update={"labels": _select_most_frequent(counts, _MAX_LEVELS)})

    def read_values(self, table: Columns) -> np.ndarray:
        return table.read_unified_labels(self.name, self.column.labels)[:, None]

    def find_unseen_labels(self, values: np.ndarray) -> np.ndarray:
        return ~pd.Index(values[:, 0]).isin(["", *self.column.labels])

    def fit_state(self, training_values: np.ndarray) -> InputState:
        if training_values.shape[1] > 1:
            return self._fit_packed_state(training_values)
        counts = Counter(training_values[:, 0])
        if len(counts) > _MAX_ONE_HOT_LEVELS:  # levels that occur once train the encoding of unseen levels
            counts = Counter({level: count for level, count in counts.items() if count > 1})
        return {"levels": _select_most_frequent(counts, _MAX_LEVELS) or ("",)}

    def _fit_packed_state(self, training_values: np.ndarray) -> InputState:
        """One vocabulary for all columns, and the column index and level id of each one-hot feature."""
        column_levels = [sorted(set(values)) for values in training_values.T]
        levels = sorted(set().union(*column_levels))
        ids = {level: index for index, level in enumerate(levels, start=1)}
        return {
            "levels": levels,
            "column_indexes": np.repeat(np.arange(len(column_levels)), list(map(len, column_levels))),
            "level_ids": np.array([ids[level] for group in column_levels for level in group], np.int32),
        }

    def encode_values(self, ops: Ops, values: Tensor, state: InputState, encoded: EncodedInputs) -> None:
        ids, level_count = ops.cast(ops.lookup(values, state["levels"]), "int32"), len(state["levels"])
        if "column_indexes" in state:
            ids = ops.take(ids, state["column_indexes"], axis=1)
            encoded.dense.append(ops.cast(ops.equal(ids, state["level_ids"]), "float32"))
        elif level_count > _MAX_ONE_HOT_LEVELS:
            encoded.tokens[self.name] = Tokens(ids, ops.cast(ids > 0, "float32"), level_count + 1)
        else:
            level_ids = np.arange(1, level_count + 1, dtype=np.int32)
            encoded.dense.append(ops.cast(ops.equal(ids, level_ids), "float32"))

    def make_usage_example(self) -> str:
        return f"tf.constant([[{(*self.column.labels, '')[0]!r}]]),"


class Tags(Input):
    """The model takes one string of space-separated tags, with `_` for a space inside a tag."""

    splits_strings = True

    @classmethod
    def describe_column(cls, column: InputColumn, table: Columns) -> InputColumn:
        separator = table.find_tag_separator(column.name)
        counts = Counter(tag for tags in table.read_tags(column.name, separator) for tag in tags)
        labels = _select_most_frequent(counts, _MAX_LEVELS)
        return column.model_copy(update={"labels": labels, "separator": separator})

    def read_values(self, table: Columns) -> np.ndarray:
        tag_lists = table.read_tags(self.name, self.column.separator or "|", self.column.labels)
        return np.array([_join_tags(tags) for tags in tag_lists], dtype=object)[:, None]

    def find_unseen_labels(self, values: np.ndarray) -> np.ndarray:
        known = set(_join_tags(self.column.labels).split())
        return np.array([not known.issuperset(tags.split()) for tags in values[:, 0]], bool)

    def fit_state(self, training_values: np.ndarray) -> InputState:
        counts = Counter(tag for tags in training_values[:, 0] for tag in tags.split())
        return {"tags": _select_most_frequent(counts, _MAX_TAGS) or ("_",)}

    def encode_values(self, ops: Ops, values: Tensor, state: InputState, encoded: EncodedInputs) -> None:
        encoded.dense.append(ops.multi_hot(values, state["tags"]))

    def make_usage_example(self) -> str:
        tags = _join_tags(self.column.labels[:2])
        return f"tf.constant([[{tags!r}]]),  # separated by spaces, with _ for a space in a tag"


class Text(Input):
    is_text = True
    splits_strings = True

    def read_values(self, table: Columns) -> np.ndarray:
        # Without NFC, a decomposed accent would make a different token.
        texts = [unicodedata.normalize("NFC", text) for text in table.read_texts(self.name)]
        return np.array(texts, dtype=object)[:, None]

    def encode_values(self, ops: Ops, values: Tensor, state: InputState, encoded: EncodedInputs) -> None:
        encoded.texts[self.name] = values

    def make_usage_example(self) -> str:
        return "tf.constant([['']]),"


class Array(Input):
    """An image or any other block of numbers for each row. NaN becomes the training mean."""

    is_array = True

    @classmethod
    def describe_column(cls, column: InputColumn, table: Columns) -> InputColumn:
        return column.model_copy(update={"shape": table.read_array(column.name).shape[1:]})

    def read_values(self, table: Columns) -> np.ndarray:
        return table.read_array(self.name, self.column.shape)

    def fit_state(self, training_values: np.ndarray) -> InputState:
        state = {"mean": float(np.nanmean(training_values))}
        return state | ({"std": float(np.nanstd(training_values)) or 1.0} if self.column.standardize else {})

    def encode_values(self, ops: Ops, values: Tensor, state: InputState, encoded: EncodedInputs) -> None:
        values = ops.where(ops.isnan(values), state["mean"], values)
        encoded.arrays[self.name] = (values - state["mean"]) / state["std"] if "std" in state else values

    def make_usage_example(self) -> str:
        return f"tf.zeros({[1, *self.column.shape]}),"


def _join_tags(tags: list[str] | tuple[str, ...]) -> str:
    return " ".join("_".join(tag.split()) for tag in tags)


def _select_most_frequent(counts: Counter[str], max_count: int) -> tuple[str, ...]:
    return tuple(sorted(sorted(counts, key=lambda label: (-counts[label], label))[:max_count]))


INPUT_KINDS: dict[str, type[Input]] = {
    "number": Number,
    "boolean": Boolean,
    "date": Date,
    "category": Category,
    "tags": Tags,
    "text": Text,
    "array": Array,
}


def make_input(column: InputColumn) -> Input:
    return INPUT_KINDS[column.kind](column)
