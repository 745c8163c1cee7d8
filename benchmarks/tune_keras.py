"""The search as users write it today: Ray Tune, OptunaSearch and `model.fit`. speed.py runs this.

stock: as in the libraries' tutorials.
tuned: the fastest that `model.fit` gets: reused workers, one endless stream of batches, a whole epoch
       for each execution, and validation by one direct call.
Both validate after each epoch and keep the best one. They are handed their rows ready to train on.
"""

import json
import os
import pickle
import runpy
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from paretune.execution.runtime import connect_to_ray


def suggest_config(trial, job):
    """A network from the ranges, or else the one that paretune trained under this number."""
    if job["networks"]:
        return job["networks"][trial.number]

    def suggest_value(key, suffix=""):
        distribution = job["space"][key]
        suggest = trial.suggest_int if isinstance(distribution["min"], int) else trial.suggest_float
        return suggest(
            key + suffix, distribution["min"], distribution["max"], log=distribution.get("log", False)
        )

    heads = list(job["heads"])
    return {
        "trunk": [suggest_value("trunk_width")] * suggest_value("trunk_depth"),
        "branches": [
            [suggest_value("branch_width", head)] * suggest_value("branch_depth", head) for head in heads
        ],
        "loss_weights": [suggest_value("loss_weights", head) for head in heads],
        "learning_rate": suggest_value("learning_rate"),
    }


def build(config, job):
    import keras

    features = job["training"][0]
    inputs = {name: keras.Input(v.shape[1:], dtype=v.dtype.name, name=name) for name, v in features.items()}
    if job["model"]:
        columns = {"columns": SimpleNamespace(tensor=inputs["columns"])}
        custom = runpy.run_path(job["model"])["build"](config["custom"], columns, job["heads"])
        return keras.Model(inputs, [custom.output[name] for name in job["heads"]])

    def encode_input(name):
        if name == "columns":
            return inputs[name]
        return keras.layers.LSTM(128)(keras.layers.Embedding(job["vocabularies"][name], 64)(inputs[name]))

    def apply_layers(widths, hidden):
        for width in widths:
            hidden = keras.layers.Dense(width, "relu")(hidden)
        return hidden

    parts = [encode_input(name) for name in inputs]
    trunk = apply_layers(config["trunk"], keras.layers.concatenate(parts) if len(parts) > 1 else parts[0])
    branches = zip(job["heads"].values(), config["branches"], strict=True)
    return keras.Model(
        inputs, [keras.layers.Dense(head.units)(apply_layers(widths, trunk)) for head, widths in branches]
    )


def train(config, job, mode):
    import keras
    import tensorflow as tf

    keras.utils.clear_session(free_memory=False)
    heads, (features, targets) = job["heads"], job["training"]
    epochs, batch = job["space"]["epochs"], job["space"]["batch_size"]
    steps = -(-len(targets[0]) // batch)
    losses = {
        "regression": "mse",
        "binary": keras.losses.BinaryCrossentropy(from_logits=True),
        "multiclass": keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    }
    model = build(config, job)
    model.compile(
        keras.optimizers.Adam(config["learning_rate"]),
        [losses[head.kind] for head in heads.values()],
        config["loss_weights"],
        steps_per_execution=steps if mode == "tuned" else 1,
    )
    call = tf.function(model) if mode == "tuned" else model

    def compute_errors(part):
        inputs, y_true = job[part]
        return [
            float(
                np.abs(np.asarray(output) - y).mean()
                if head.kind == "regression"
                else losses[head.kind](y, output)
            )
            for head, output, y in zip(heads.values(), call(inputs), y_true, strict=True)
        ]

    if mode == "stock":
        keep_best_weights = keras.callbacks.EarlyStopping(patience=epochs, restore_best_weights=True)
        model.fit(features, targets, batch, epochs, 0, [keep_best_weights], validation_data=job["validation"])
    else:
        best_error, weights = np.inf, model.get_weights()

        def keep_best_weights(epoch, logs):
            nonlocal best_error, weights
            if (error := sum(compute_errors("validation"))) < best_error:
                best_error, weights = error, model.get_weights()

        rows = tf.data.Dataset.from_tensor_slices((features, tuple(targets))).shuffle(len(targets[0]))
        model.fit(
            rows.repeat().batch(batch, drop_remainder=True),
            epochs=epochs,
            steps_per_epoch=steps,
            shuffle=False,
            verbose=0,
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=keep_best_weights)],
        )
        model.set_weights(weights)
    return {
        f"{part}:{name}": error * head.scale
        for part in ("validation", "test")
        for (name, head), error in zip(heads.items(), compute_errors(part), strict=True)
    }


def main(job_file, mode, trials, result_file):
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    job = pickle.loads(Path(job_file).read_bytes())  # written by speed.py a moment ago
    objectives = [f"validation:{name}" for name in job["heads"]]
    # paretune's start of Ray is quicker than a plain one, and contacts no other host.
    with connect_to_ray(None), tempfile.TemporaryDirectory() as directory:
        from ray import tune
        from ray.tune.search.optuna import OptunaSearch

        space = partial(suggest_config, job={key: job[key] for key in ("networks", "space", "heads")})
        trainable = tune.with_parameters(train, job=job, mode=mode)
        grid = tune.Tuner(
            tune.with_resources(trainable, {"gpu": 1} if job["gpus"] else {"cpu": 1}),
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearch(space, metric=objectives, mode=["min"] * len(objectives), seed=0),
                num_samples=int(trials),
                reuse_actors=mode == "tuned",
                max_concurrent_trials=job["gpus"] or os.cpu_count(),
            ),
            run_config=tune.RunConfig(storage_path=directory, verbose=0),
        ).fit()
        if grid.errors:
            raise grid.errors[0]
        scores = [{key: value for key, value in result.metrics.items() if ":" in key} for result in grid]
    Path(result_file).write_text(json.dumps(scores))


if __name__ == "__main__":
    main(*sys.argv[1:])
