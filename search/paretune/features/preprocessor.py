"""The fitted transformation from raw input columns to a network's features."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from paretune.config.columns import InputColumn
from paretune.config.trial_config import TrainingConfig
from paretune.data.inputs import EncodedInputs, InputState, make_input
from paretune.data.model_inputs import get_model_inputs, pack_inputs
from paretune.data.ops import NUMPY, Ops, Tensor
from paretune.features.numeric import NumericEncoding
from paretune.features.text import TextEncoding, Tokenizer

_CHUNK_ROWS = 1024

# "dense", then "ids/N" and "weights/N" for the Nth token input, and "array/N" for the Nth array.
Features = dict[str, Tensor]


@dataclass(frozen=True)
class TokenShape:
    column: str
    length: int
    vocabulary_size: int
    is_sequence: bool


@dataclass(frozen=True)
class FeatureShapes:
    dense: int
    tokens: tuple[TokenShape, ...] = ()
    arrays: tuple[tuple[str, tuple[int, ...]], ...] = ()


class Preprocessor:
    """Created by `fit`, or restored by `from_state`."""

    def __init__(
        self,
        columns: Sequence[InputColumn],
        input_states: Sequence[InputState],
        numeric_encoding: NumericEncoding | None,
        text_encodings: Sequence[TextEncoding],
    ) -> None:
        self._columns = columns
        self._inputs = [make_input(column) for column in get_model_inputs(columns)]
        self._input_states = input_states
        self._numeric_encoding = numeric_encoding
        self._text_encodings = text_encodings

    @classmethod
    def fit(
        cls,
        columns: Sequence[InputColumn],
        training_inputs: Mapping[str, np.ndarray],
        config: TrainingConfig,
        table_row_count: int = 0,
    ) -> Self:
        """`table_row_count` is the length of the table, if `training_inputs` are only a sample of it."""
        states, encoded = [], EncodedInputs()
        training_inputs = pack_inputs(columns, training_inputs)
        for kind in map(make_input, get_model_inputs(columns)):
            states.append(kind.fit_state(training_inputs[kind.name]))
            if kind.is_numeric or kind.is_text:
                kind.encode_values(NUMPY, training_inputs[kind.name], states[-1], encoded)
        numeric_encoding = None
        if encoded.numbers:
            numbers, max_z_scores = np.concatenate(encoded.numbers, axis=1), np.array(encoded.max_z_scores)
            numeric_encoding = NumericEncoding.fit(
                config.numeric_encoding, numbers, max_z_scores, table_row_count
            )
        # A word means the same in a title and in a body, and one shared bag learns that from fewer rows.
        is_shared = encoded.texts and config.text_encoder == "tfidf"
        groups = [encoded.texts] if is_shared else [{name: texts} for name, texts in encoded.texts.items()]
        text_encodings = [TextEncoding.fit(config.text_encoder, config.vocabulary, group) for group in groups]
        return cls(columns, states, numeric_encoding, text_encodings)

    def get_state(self) -> dict[str, Any]:
        """Returns all fitted statistics, as nested JSON values and arrays."""
        return {
            "inputs": self._input_states,
            "numeric": self._numeric_encoding and asdict(self._numeric_encoding),
            "texts": [asdict(encoding) for encoding in self._text_encodings],
        }

    @classmethod
    def from_state(cls, columns: Sequence[InputColumn], state: Mapping[str, Any]) -> Self:
        text_encodings = []
        for fields in state["texts"]:
            tokenizers = {name: Tokenizer(**tokenizer) for name, tokenizer in fields["tokenizers"].items()}
            text_encodings.append(TextEncoding(**fields | {"tokenizers": tokenizers}))
        numeric_encoding = state["numeric"] and NumericEncoding(**state["numeric"])
        return cls(columns, state["inputs"], numeric_encoding, text_encodings)

    @cached_property
    def shapes(self) -> FeatureShapes:
        empty_row = {
            kind.name: np.full((1, *kind.column.shape), "", object)
            if kind.dtype == "string"
            else np.zeros((1, *kind.column.shape), kind.dtype)
            for kind in self._inputs
        }
        encoded = self._encode(NUMPY, empty_row)
        return FeatureShapes(
            sum(block.shape[1] for block in encoded.dense),
            tuple(
                TokenShape(name, tokens.ids.shape[1], tokens.vocabulary_size, tokens.weights is None)
                for name, tokens in encoded.tokens.items()
            ),
            tuple((name, array.shape[1:]) for name, array in encoded.arrays.items()),
        )

    def compute_features(self, ops: Ops, inputs: Mapping[str, Tensor]) -> Features:
        """`inputs` are by model input (see `data.model_inputs`)."""
        encoded = self._encode(ops, inputs)
        features = {f"array/{index}": array for index, array in enumerate(encoded.arrays.values())}
        if encoded.dense:
            features["dense"] = ops.concatenate(encoded.dense, axis=1)
        for index, tokens in enumerate(encoded.tokens.values()):
            features[f"ids/{index}"] = tokens.ids
            if tokens.weights is not None:
                features[f"weights/{index}"] = tokens.weights
        return features

    def transform(self, inputs: Mapping[str, np.ndarray], row_count: int) -> dict[str, np.ndarray]:
        """Returns the features of the first `row_count` rows, computed in chunks to bound the memory."""
        features: dict[str, np.ndarray] = {}
        for start in range(0, row_count, _CHUNK_ROWS):
            rows = slice(start, min(start + _CHUNK_ROWS, row_count))
            chunk = pack_inputs(self._columns, {name: values[rows] for name, values in inputs.items()})
            for name, values in self.compute_features(NUMPY, chunk).items():
                if name not in features:
                    dtype = np.int32 if name.startswith("ids") else np.float32
                    features[name] = np.empty((row_count, *values.shape[1:]), dtype)
                features[name][rows] = values
        return features

    def _encode(self, ops: Ops, inputs: Mapping[str, Tensor]) -> EncodedInputs:
        encoded = EncodedInputs()
        for kind, state in zip(self._inputs, self._input_states, strict=True):
            kind.encode_values(ops, inputs[kind.name], state, encoded)
        if self._numeric_encoding:
            encoded.dense += self._numeric_encoding.encode_values(
                ops, ops.concatenate(encoded.numbers, axis=1)
            )
        for encoding in self._text_encodings:
            encoded.tokens[next(iter(encoding.tokenizers))] = encoding.encode_texts(ops, encoded.texts)
        return encoded
