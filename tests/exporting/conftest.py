"""Three tiny real searches. Tests that change a run directory work on a copy."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from running import QUICK_SPACE, run_in_process

from paretune.selection.ensemble import EnsembleSelector

ROW_COUNT = 150
SPACE = QUICK_SPACE | {"epochs": 4, "trunk_width": 8}
CUSTOM_MODEL = """
import pathlib
import keras
import tensorflow as tf

pathlib.Path({marker!r}).touch()

class Unsupported(keras.layers.Layer):
    def call(self, values):
        return tf.math.digamma(1 + values * values)  # neither ONNX nor LiteRT has it

def build(hp, inputs, heads):
    tensors = {{name: item.tensor for name, item in inputs.items()}}
    hidden = Unsupported()(keras.layers.Dense(4)(tensors["columns"]))
    return keras.Model(tensors, {{name: keras.layers.Dense(head.units)(hidden) for name, head in heads.items()}})
"""


def pytest_itemcollected(item):
    # Keras expects item input named like its key, which a name such as "größe" cannot be.
    item.add_marker(pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict"))


@pytest.fixture(scope="session")
def table():
    """Every kind of input and head, under names that TensorFlow rejects."""
    rng = np.random.default_rng(0)
    size, other = rng.normal(size=(2, ROW_COUNT))
    words = ["größe klein", "服务器 坏了", "ошибка сети", "disk full", "très lent"]
    return pd.DataFrame(
        {
            "size (m/s) %": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, size),
            "2024": other,
            "größe": rng.choice(["007", "NA", "Zürich", "=A1", ""], ROW_COUNT),
            "my tags": rng.choice(["a|b c", "b c", "é|a", ""], ROW_COUNT),
            "day": (np.datetime64("2024-01-01") + rng.integers(400, size=ROW_COUNT)).astype(str),
            "Text": [" ".join(rng.choice(words, rng.integers(4))) for _ in range(ROW_COUNT)],
            "z/cost €": np.exp(size),
            "1": np.array(["=1+1", "007", "NA"])[np.digitize(other, [-0.4, 0.4])],
            "is ok?": np.where(size > 0, "yes", "no"),
            "Topics": rng.choice(["x|y", "y", "x|z"], ROW_COUNT),
        }
    )


@pytest.fixture(scope="session")
def mixed_run(table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("mixed")
    table.to_csv(directory / "table.csv", index=False)
    space = {
        "data": {"path": str(directory / "table.csv")},
        "inputs": {"größe": "category", "my tags": "tags", "day": "date", "Text": "text"},
        "heads": {"z/cost €": "regression", "1": "multiclass", "is ok?": "binary", "Topics": "multilabel"},
        "space": SPACE,
        "search": {"finals": False},
    }
    return run_in_process(space, directory / "run", trials=1)


@pytest.fixture(scope="session")
def numeric_run(table, tmp_path_factory):
    space = {"heads": {"z/cost €": {"transform": "log"}, "1": "multiclass"}, "space": SPACE}
    space["search"] = {"front_size": 1}  # leaves a complete trial off the front
    data = table[["size (m/s) %", "2024", "day", "z/cost €", "1"]]
    # Force an ensemble onto the front: one of such short trials is often dominated by its best network.
    with (
        mock.patch.object(EnsembleSelector, "select_networks", return_value=[0, 1]),
        mock.patch("paretune.selection.recommendation._remove_dominated", lambda models, _: models),
    ):
        return run_in_process(space, tmp_path_factory.mktemp("numeric") / "run", data=data, trials=6)


@pytest.fixture(scope="session")
def custom_run(table, tmp_path_factory):
    """Its code leaves the file `ran` beside the run directory whenever it runs."""
    directory = tmp_path_factory.mktemp("custom")
    (directory / "custom.py").write_text(CUSTOM_MODEL.format(marker=str(directory / "ran")))
    space = {
        "heads": ["z/cost €"],
        "model": f"{directory / 'custom.py'}:build",
        "space": {"epochs": 2},
        "search": {"finals": False},
    }
    return run_in_process(space, directory / "run", data=table[["size (m/s) %", "z/cost €"]], trials=2)
