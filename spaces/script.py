"""An ordinary Keras script with its own tf.data, compile, fit and callbacks, on simulated houses."""

import keras
import numpy as np
import tensorflow as tf

import paretune


def make_dataset(row_count, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(row_count, 6)).astype("float32")
    price = 3 * features[:, 0] * features[:, 1] + features[:, 2] + rng.normal(0, 0.1, row_count)
    sold = features[:, 3] - np.abs(features[:, 4]) + rng.normal(0, 0.3, row_count) > -0.7
    return tf.data.Dataset.from_tensor_slices((features, {"price": price, "sold": sold.astype("float32")}))


def train(params, report):
    inputs = hidden = keras.Input((6,))
    for width in params["layers"]:
        hidden = keras.layers.Dense(width, "relu")(hidden)
    outputs = {
        "price": keras.layers.Dense(1, name="price")(hidden),
        "sold": keras.layers.Dense(1, "sigmoid", name="sold")(hidden),
    }
    model = keras.Model(inputs, outputs)
    if params["optimizer"] == "sgd":
        optimizer = keras.optimizers.SGD(params["learning_rate"], params["momentum"])
    else:
        optimizer = keras.optimizers.Adam(params["learning_rate"])
    model.compile(
        optimizer,
        loss={"price": "mae", "sold": "binary_crossentropy"},
        metrics={"price": ["mae"], "sold": [keras.metrics.AUC(name="auc")]},
    )
    model.fit(
        make_dataset(2000, seed=0).shuffle(2000).batch(64),
        validation_data=make_dataset(500, seed=1).batch(500),
        epochs=20,
        callbacks=[
            keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True),
            paretune.ReportCallback(report),
        ],
        verbose=0,
    )
    return model
