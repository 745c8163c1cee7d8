"""Parts of a Keras model: input names, and the `ops` namespace (see `data.ops`) with built-in layers only."""

import re
from collections.abc import Sequence
from typing import Any

import keras

# The stems of the names that Keras generates for the other layers.
_RESERVED_NAMES = {
    re.sub(r"[_\d]", "", name).lower()
    for module in (keras.ops, keras.layers)
    for name, attribute in vars(module).items()
    if callable(attribute)
} | {"network"}


class _KerasOps:
    def __getattr__(self, name: str) -> Any:
        return getattr(keras.ops, name)

    def lookup(self, values: Any, vocabulary: Sequence[str] | Sequence[int]) -> Any:
        if values.dtype != "string":
            return keras.layers.IntegerLookup(vocabulary=list(map(int, vocabulary)))(values)
        ids = keras.layers.StringLookup(vocabulary=list(vocabulary), oov_token=_choose_oov_token(vocabulary))(
            values
        )
        return keras.ops.reshape(ids, (-1, *values.shape[1:]))  # LiteRT loses the shape of a lookup

    def multi_hot(self, texts: Any, vocabulary: Sequence[str]) -> Any:
        layer = keras.layers.TextVectorization(
            standardize=None, output_mode="multi_hot", vocabulary=list(vocabulary)
        )
        return keras.ops.cast(keras.ops.reshape(layer(texts), (-1, len(vocabulary) + 1))[:, 1:], "float32")

    def split_characters(self, texts: Any, alphabet: Sequence[str], length: int) -> Any:
        options = {"standardize": None, "split": "character", "output_sequence_length": length}
        return keras.layers.TextVectorization(vocabulary=list(alphabet), **options)(texts)


def _choose_oov_token(vocabulary: Sequence[object]) -> str:
    token = "[UNK]"
    while token in vocabulary:
        token += "_"
    return token


KERAS = _KerasOps()


def get_input_name(column: str, index: int) -> str:
    """Returns `column` if it is a valid layer name: Keras warns on each load if a key and its name differ."""
    is_safe = (
        re.fullmatch(r"[A-Za-z]\w*", column, re.ASCII) and re.sub(r"[_\d]", "", column) not in _RESERVED_NAMES
    )
    return column if is_safe else f"input_{index}"
