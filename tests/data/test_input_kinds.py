"""Checks that every class in `INPUT_KINDS` must pass."""

import io
import typing

import keras
import numpy as np
import pytest
import tensorflow as tf
from problems import make_problem

from paretune.config.schema import InputKind
from paretune.config.trial_config import TrainingConfig
from paretune.data.dataset import Dataset
from paretune.data.inputs import INPUT_KINDS, make_input
from paretune.features.preprocessing import PREFIX, Preprocessing
from paretune.networks.calling import call_in_batches
from paretune.networks.keras_ops import KERAS

INDEXES = np.arange(200)
EXAMPLES = {  # by kind: the first is an ordinary column
    "number": [np.where(INDEXES % 9, np.sin(INDEXES), np.nan), 1.7e9 + 0.5 * INDEXES],
    "boolean": [INDEXES % 3 == 0],
    "date": [np.datetime64("2024-01-01") + INDEXES, np.datetime64("2024-01-01T00:00") + INDEXES],
    "category": [np.array(["Oslo", "Zürich", "", "[UNK]"])[INDEXES % 4], [f"c{i % 80}" for i in INDEXES]],
    "tags": [np.array(["a|b", "disk full", "", "c|a"])[INDEXES % 4]],
    "text": [[f"Größe {i % 7} of the 服务器 is {i % 5}" for i in INDEXES]],
    "array": [100 + np.sin(np.arange(1200)).reshape(200, 3, 2)],
}
CONFIGS = [
    TrainingConfig(numeric_encoding="piecewise", text_encoder="tfidf"),
    TrainingConfig(numeric_encoding="periodic", text_encoder="lstm"),
]
VARIANTS = [(kind, index) for kind in INPUT_KINDS for index in range(len(EXAMPLES[kind]))]


@pytest.fixture(scope="module", params=VARIANTS, ids=str)
def dataset(request):
    kind, index = request.param
    table = {"x": EXAMPLES[kind][index], "y": np.random.default_rng(0).normal(size=200)}
    return make_problem(table, inputs={"x": kind}, data={"split": "random"}).dataset


def transform(preprocessing, inputs):
    return preprocessing.preprocessor.transform(inputs, len(inputs["x"]))


def test_registry_matches_the_config_schema():
    assert {*INPUT_KINDS, "ignore"} == set(typing.get_args(InputKind))


def test_values_survive_parquet(dataset, tmp_path):
    (path := tmp_path / "rows.parquet").write_bytes(dataset.to_parquet())
    actual = Dataset.from_parquet(path, dataset.input_columns, dataset.head_columns).inputs["x"]
    np.testing.assert_array_equal(actual, dataset.inputs["x"], strict=True)


@pytest.mark.parametrize("config", CONFIGS)
def test_stored_state_gives_the_same_features_in_numpy_and_keras(dataset, config):
    fitted, file = Preprocessing.fit(dataset, INDEXES[:150], config), io.BytesIO()
    np.savez(file, allow_pickle=False, **fitted.to_arrays())
    arrays = dict(np.load(io.BytesIO(file.getvalue()), allow_pickle=False))
    restored = Preprocessing.from_arrays(dataset.input_columns, arrays)
    assert all(key.startswith(PREFIX) for key in arrays)
    assert (restored.scalings, restored.preprocessor.shapes) == (fitted.scalings, fitted.preprocessor.shapes)
    expected = transform(fitted, dataset.inputs)
    np.testing.assert_equal(transform(restored, dataset.inputs), expected)

    (column,) = dataset.input_columns
    inputs = {"x": keras.Input(column.shape, dtype=make_input(column).dtype, name="x")}
    model = keras.Model(inputs, restored.preprocessor.compute_features(KERAS, inputs))
    for name, actual in call_in_batches(model, dataset.inputs).items():
        np.testing.assert_allclose(actual, expected[name], atol=5e-3)


def test_distinct_values_have_distinct_features(dataset):
    features = transform(Preprocessing.fit(dataset, INDEXES, CONFIGS[1]), dataset.inputs)
    rows = np.hstack([values.reshape(200, -1) for values in features.values()])
    assert len(np.unique(rows, axis=0)) == len({repr(row.tolist()) for row in dataset.inputs["x"]})


def test_empty_cell_has_finite_features(dataset):
    values = dataset.inputs["x"][:1].copy()
    values[:] = "" if values.dtype == object else np.nan
    features = transform(Preprocessing.fit(dataset, INDEXES, CONFIGS[0]), {"x": values})
    assert all(np.isfinite(block).all() for block in features.values())
    assert not make_input(dataset.input_columns[0]).find_unseen_labels(values).any()


def test_only_new_labels_are_unseen(dataset):
    kind = make_input(dataset.input_columns[0])
    assert not kind.find_unseen_labels(dataset.inputs["x"]).any()
    assert kind.find_unseen_labels(np.array([["new"]], object)).tolist() == [bool(kind.column.labels)]


def test_usage_example_is_one_row_of_the_model_input(dataset):
    kind = make_input(dataset.input_columns[0])
    (tensor,) = eval(kind.make_usage_example(), {"tf": tf, "missing": np.nan})
    assert (tensor.dtype.name, tuple(tensor.shape)) == (kind.dtype, (1, *kind.column.shape))


@pytest.mark.parametrize("kind", ["number", "date"])
def test_only_columns_that_float32_cannot_resolve_are_float64(kind):
    table = dict(zip(["ordinary", "precise"], EXAMPLES[kind], strict=True)) | {"y": np.sin(INDEXES * 7)}
    dataset = make_problem(table, inputs=dict.fromkeys(["ordinary", "precise"], kind)).dataset
    assert [column.float_type for column in dataset.input_columns] == ["float32", "float64"]
    assert len(np.unique(dataset.inputs["precise"])) == 200
