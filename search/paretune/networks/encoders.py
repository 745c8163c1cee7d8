"""Encoders that turn a row's tokens into one vector."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from paretune.features.preprocessor import Features, TokenShape
from paretune.networks.base import Shapes, Weights
from paretune.networks.lstm import compute_last_outputs


@dataclass(frozen=True)
class EmbeddingBag:
    """The weighted sum of the tokens' embeddings."""

    index: int
    tokens: TokenShape
    embedding_width: int

    @property
    def width(self) -> int:
        return self.embedding_width

    @property
    def shapes(self) -> Shapes:
        return {self._get_weight_name("embedding"): (self.tokens.vocabulary_size, self.embedding_width)}

    @property
    def multiplication_count(self) -> float:
        return 2 * self.tokens.length * self.embedding_width

    def adjust_initial_weights(self, weights: Weights, rng: np.random.Generator) -> None:
        """Most tokens are too rare for training to overwrite a random initialization, so it is kept small."""
        weights[self._get_weight_name("embedding")] *= 0.02

    def forward(self, weights: dict[str, tf.Tensor], features: Features) -> tf.Tensor:
        ids, embedding = features[f"ids/{self.index}"], weights[self._get_weight_name("embedding")]
        positions = tf.where(ids > 0)
        indexes = tf.stack([positions[:, 0], tf.cast(tf.gather_nd(ids, positions), tf.int64)], axis=1)
        shape = tf.stack([tf.shape(ids, tf.int64)[0], tf.shape(embedding, tf.int64)[0]])
        counts = tf.SparseTensor(indexes, tf.gather_nd(features[f"weights/{self.index}"], positions), shape)
        return tf.sparse.sparse_dense_matmul(counts, embedding)

    def build_keras_output(self, weights: Weights, features: Features) -> Any:
        token_weights = keras.ops.expand_dims(features[f"weights/{self.index}"], 1)
        return keras.ops.squeeze(
            keras.ops.matmul(token_weights, self._build_keras_embedding(weights, features)), 1
        )

    def _build_keras_embedding(self, weights: Weights, features: Features) -> Any:
        table = weights[self._get_weight_name("embedding")]
        return keras.layers.Embedding(*table.shape, "zeros", weights=[table])(features[f"ids/{self.index}"])

    def _get_weight_name(self, kind: str) -> str:
        return f"tokens/{self.index}/{kind}"


@dataclass(frozen=True)
class LSTMEncoder(EmbeddingBag):
    """An LSTM's output after the last token, and zeros for an empty text."""

    lstm_width: int

    @property
    def width(self) -> int:
        return self.lstm_width

    @property
    def shapes(self) -> Shapes:
        kernel = (self.embedding_width + self.width, 4 * self.width)  # input rows, then recurrent rows
        return super().shapes | {
            self._get_weight_name("kernel"): kernel,
            self._get_weight_name("bias"): (4 * self.width,),
        }

    @property
    def multiplication_count(self) -> float:
        return 2 * self.tokens.length * (self.embedding_width + self.width) * 4 * self.width

    def adjust_initial_weights(self, weights: Weights, rng: np.random.Generator) -> None:
        """As in Keras: an orthogonal recurrent kernel, and a forget gate bias of 1."""
        recurrence, _ = np.linalg.qr(rng.normal(size=(4 * self.width, self.width)))
        weights[self._get_weight_name("kernel")][self.embedding_width :] = recurrence.T
        weights[self._get_weight_name("bias")][self.width : 2 * self.width] = 1

    def forward(self, weights: dict[str, tf.Tensor], features: Features) -> tf.Tensor:
        lstm_weights = (weights[self._get_weight_name(kind)] for kind in ("embedding", "kernel", "bias"))
        return compute_last_outputs(features[f"ids/{self.index}"], *lstm_weights)

    def build_keras_output(self, weights: Weights, features: Features) -> Any:
        # A graph traced with cuDNN's kernel cannot run on a CPU.
        layer = keras.layers.LSTM(
            self.width, return_sequences=True, recurrent_initializer="zeros", use_cudnn=False
        )
        hidden = layer(self._build_keras_embedding(weights, features))
        layer.set_weights(
            [
                *np.split(weights[self._get_weight_name("kernel")], [self.embedding_width]),
                weights[self._get_weight_name("bias")],
            ]
        )
        is_token = keras.ops.cast(features[f"ids/{self.index}"] > 0, "float32")
        is_last = is_token - keras.ops.pad(is_token[:, 1:], [[0, 0], [0, 1]])
        return keras.ops.sum(hidden * keras.ops.expand_dims(is_last, 2), axis=1)
