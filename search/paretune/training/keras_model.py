"""Builds one Keras model from trained weights, with the preprocessing and the decoding inside."""

import hashlib
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from paretune.config.schema import SearchConfig
from paretune.config.trial_config import TrialConfig
from paretune.data.dataset import Dataset
from paretune.data.inputs import make_input
from paretune.data.model_inputs import get_model_inputs
from paretune.features.preprocessing import PREFIX, Preprocessing
from paretune.features.preprocessor import FeatureShapes
from paretune.metrics.predictions import Predictions
from paretune.metrics.scoring import Scorer
from paretune.networks.base import Network
from paretune.networks.calling import call_in_batches, convert_to_tensors
from paretune.networks.keras_ops import KERAS, get_input_name
from paretune.training.checkpoint import Weights
from paretune.training.importance import measure_importance
from paretune.training.jobs import ExportJob, ExportResult, FoldJob

_MAX_SAMPLED_TRAINING_ROWS = 400
_TIMED_CALL_COUNT = 31
_MAX_LATENCY_TIME_FRACTION = 0.004  # for each exported model

type NetworkFactory = Callable[[TrialConfig, FeatureShapes, int], Network]  # the int is the seed


def export_model(
    scorer: Scorer,
    make_network: NetworkFactory,
    job: ExportJob,
    seconds_left: float,
    *,
    measures_latency: bool,
) -> ExportResult:
    dataset, deadline = scorer.dataset, time.monotonic() + seconds_left
    model, parameter_count = build_keras_model(dataset, make_network, job.networks)
    training_rows = dataset.get_training_rows(job.networks[0][0].split)
    sample = training_rows[:: -(-len(training_rows) // _MAX_SAMPLED_TRAINING_ROWS)]
    rows = np.concatenate([sample, dataset.test_rows])
    predictions = Predictions(rows, call_in_batches(model, dataset.take_model_inputs(rows)))
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.keras"))
        file = path.read_bytes()
    latency_ms, importance = measure_latency_ms(model, dataset) if measures_latency else None, None
    if request := job.importance:
        model = build_keras_model(dataset, make_network, request.networks)[0] if request.networks else model
        importance = measure_importance(model, scorer, request, deadline - time.monotonic())
    return ExportResult(
        file,
        parameter_count,
        latency_ms,
        test=predictions.take(slice(len(sample), None)),
        training=predictions.take(slice(len(sample))),
        importance=importance,
    )


def build_keras_model(
    dataset: Dataset, make_network: NetworkFactory, sources: Sequence[tuple[FoldJob, Weights]]
) -> tuple[keras.Model, int]:
    """Returns the model that averages `sources`, and their parameter count.

    A `Weights` object that is listed twice is built once and has twice the weight in the average.
    """
    repeats = Counter(id(weights) for _, weights in sources)
    sources = list({id(weights): (job, weights) for job, weights in sources}.values())
    preprocessings = restore_preprocessings(dataset, sources)
    # Networks are made before any layer, because building a custom model resets Keras' layer numbering.
    networks = [
        make_network(job.trial_config, preprocessing.preprocessor.shapes, job.seed)
        for (job, _), preprocessing in zip(sources, preprocessings, strict=True)
    ]
    inputs = {
        column.name: keras.Input(
            column.shape, dtype=make_input(column).dtype, name=get_input_name(column.name, index)
        )
        for index, column in enumerate(get_model_inputs(dataset.input_columns))
    }
    features = {
        preprocessing: preprocessing.preprocessor.compute_features(KERAS, inputs)
        for preprocessing in dict.fromkeys(preprocessings)
    }
    y_scores: dict[str, list[Any]] = {head.name: [] for head in dataset.heads}
    for (_, weights), preprocessing, network in zip(sources, preprocessings, networks, strict=True):
        outputs = network.build_keras_outputs(weights, features[preprocessing])
        for head, output, scaling in zip(dataset.heads, outputs, preprocessing.scalings, strict=True):
            y_scores[head.name] += [head.decode_outputs(KERAS, output, scaling)] * repeats[id(weights)]
    model = keras.Model(
        inputs, {name: _average(tensors) for name, tensors in y_scores.items()}, name="paretune"
    )
    return model, sum(network.parameter_count for network in networks)


def restore_preprocessings(
    dataset: Dataset, sources: Sequence[tuple[FoldJob, Weights]]
) -> list[Preprocessing]:
    """Members with equal preprocessing get the same object, so that they share its layers."""
    by_digest: dict[Hashable, Preprocessing] = {}
    preprocessings = []
    for job, weights in sources:
        arrays = {key: array for key, array in weights.items() if key.startswith(PREFIX)}
        if not arrays:  # a format-1 checkpoint: see `storage.migrations`
            rows = dataset.get_training_rows(job.split)
            arrays = Preprocessing.fit(dataset, rows, job.trial_config).to_arrays()
        digest = tuple(hashlib.sha256(arrays[key].tobytes()).digest() for key in sorted(arrays))
        if digest not in by_digest:
            by_digest[digest] = Preprocessing.from_arrays(dataset.input_columns, arrays)
        preprocessings.append(by_digest[digest])
    return preprocessings


def _average(tensors: list[Any]) -> Any:
    return keras.layers.Average(dtype=tensors[0].dtype)(tensors) if len(tensors) > 1 else tensors[0]


def has_time_for_latency(dataset: Dataset, search: SearchConfig) -> bool:
    """Whether to measure it for the report alone. Tracing a model takes time in proportion to its inputs."""
    seconds = 0.05 + 0.005 * len(get_model_inputs(dataset.input_columns))
    return search.finals and seconds <= max(_MAX_LATENCY_TIME_FRACTION * (search.time or 120), 0.15)


def measure_latency_ms(model: keras.Model, dataset: Dataset) -> float:
    """Returns the median time of one row through the traced model, preprocessing included."""
    row = convert_to_tensors(dataset.take_model_inputs(np.zeros(1, int)))
    call = tf.function(model, autograph=False).get_concrete_function(row)
    durations = []
    for _ in range(_TIMED_CALL_COUNT):
        start_time = time.perf_counter()
        tf.nest.map_structure(np.asarray, call(row))
        durations.append(time.perf_counter() - start_time)
    return 1000 * float(np.median(durations))
