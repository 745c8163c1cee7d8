"""The tensor types, precision rules and NumPy operations that the input kinds and the head kinds share.

A kind's tensor code takes an `ops` namespace, so it is written once and imports no TensorFlow. It runs
on `NUMPY`, on TensorFlow in the training loop, and on `networks.keras_ops.KERAS` for export.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from paretune.config.columns import FloatType

type Ops = Any
type Tensor = Any

_MAX_RELATIVE_SPACING = 1e-3


def choose_float_type(values: np.ndarray) -> FloatType:
    """Returns float64 for values such as 1e9 + x, whose variation float32 cannot resolve."""
    values = np.sort(values[~np.isnan(values)])
    if not len(values):
        return "float32"
    # The interquartile range, because one outlier would hide the offset from the full range.
    low, high = values[len(values) // 4], values[-1 - len(values) // 4]
    if low == high:
        low, high = values[0], values[-1]
    return "float32" if low == high or fits_float32(low, high) else "float64"


def fits_float32(low: float, high: float) -> bool:
    """Whether float32 has at least 1,000 distinct values from `low` to `high`."""
    return float(np.spacing(np.float32(max(abs(low), abs(high))))) <= _MAX_RELATIVE_SPACING * (high - low)


class _NumpyOps:
    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def cast(self, values: np.ndarray, dtype: str) -> np.ndarray:
        return values.astype(dtype)

    def sigmoid(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits))

    def softmax(self, logits: np.ndarray) -> np.ndarray:
        powers = logits - logits.max(axis=-1, keepdims=True)
        np.exp(powers, out=powers)  # in place: with many classes, this is a worker's largest array
        return np.divide(powers, powers.sum(axis=-1, keepdims=True), out=powers)

    def lookup(self, values: np.ndarray, vocabulary: Sequence[str] | Sequence[int]) -> np.ndarray:
        """Returns each value's 1-based index in `vocabulary`, and 0 for any other value."""
        dtype = object if values.dtype == object else None  # pandas would convert every string to Arrow
        indexes = pd.Index(vocabulary, dtype).get_indexer(pd.Index(values.ravel(), dtype, copy=False))
        return indexes.reshape(values.shape) + 1

    def multi_hot(self, texts: np.ndarray, vocabulary: Sequence[str]) -> np.ndarray:
        """Maps (rows, 1) strings of space-separated words to (rows, len(vocabulary)) indicators."""
        indexes = {word: index for index, word in enumerate(vocabulary)}
        codes, unique_texts = pd.factorize(texts[:, 0])
        indicators = np.zeros((len(unique_texts), len(vocabulary)), np.float32)
        for row, text in enumerate(unique_texts):
            indicators[row, [indexes[word] for word in text.split() if word in indexes]] = 1
        return indicators[codes]

    def split_characters(self, texts: np.ndarray, alphabet: Sequence[str], length: int) -> np.ndarray:
        """Maps (rows, 1) strings to (rows, length) ids: 0 is padding, 1 is unknown, and `alphabet` starts at 2."""
        code_points = texts[:, 0].astype(f"U{length}").view(np.uint32).reshape(len(texts), length)
        ids = np.ones(0x110000, np.int32)
        ids[0] = 0
        ids[[ord(character) for character in alphabet]] = np.arange(len(alphabet)) + 2
        return ids[code_points]


NUMPY = _NumpyOps()
