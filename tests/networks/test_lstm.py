import keras
import numpy as np
import pytest
import tensorflow as tf

from paretune.networks.lstm import compute_last_outputs


@pytest.mark.parametrize("lengths", [[3, 0, 7, 1, 7, 4], [0, 0]], ids=["ragged", "empty"])
def test_outputs_and_gradients_match_masked_keras_lstm(lengths):
    rng = np.random.default_rng(0)
    ids = tf.constant(rng.integers(1, 9, (len(lengths), 8)) * (np.arange(8) < np.c_[lengths]), tf.int32)
    weights = [tf.constant(rng.normal(0, 0.5, shape), tf.float32) for shape in ((9, 3), (3 + 5, 20), (20,))]
    layer, output_weights = keras.layers.LSTM(5, use_cudnn=False), rng.normal(size=(len(lengths), 5))
    layer.build((None, 8, 3))

    def compute_in_keras(ids, embedding, kernel, bias):
        embedded = tf.gather(embedding, ids)
        return layer.stateless_call(
            [kernel[:3], kernel[3:], bias],
            [v.value for v in layer.non_trainable_variables],
            embedded,
            mask=ids > 0,
        )[0]

    @tf.function(autograph=False)
    def compute_with_gradients(function, weights):
        outputs = function(ids, *weights)
        return [outputs, *map(tf.convert_to_tensor, tf.gradients(outputs * output_weights, weights))]

    for actual, expected in zip(
        compute_with_gradients(compute_last_outputs, weights),
        compute_with_gradients(compute_in_keras, weights),
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
