"""Loading a model: damaged files, the Keras backend, GPUs and the caller's process state."""

import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import pandas as pd
import pytest

import paretune
from paretune.errors import DamagedFileWarning, InputError, RunError
from paretune.inference.loading import load_model
from paretune.process import use_tensorflow_on_cpu

CALLER_SCRIPT = """
import logging, os, sys, warnings
import paretune, paretune.exporting.export, paretune.inference.prediction

def get_state():
    root, streams = logging.root, (sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino)
    return dict(os.environ), root.handlers[:], root.level, root.manager.disable, streams, warnings.filters[:]

run, trial, table = sys.argv[1:]
before = get_state()
paretune.export(run, out="model", trial=trial, format="savedmodel,onnx,litert")
print(len(paretune.predict("model", table, quiet=True)))
assert get_state() == before, [(old, new) for old, new in zip(before, get_state()) if old != new]
"""


def truncate(content):
    return content[: len(content) // 2]


def flip_byte(content):
    index = len(content) // 2
    return content[:index] + bytes([content[index] ^ 0x80]) + content[index + 1 :]


@pytest.mark.parametrize("damage", [truncate, flip_byte, lambda content: b""])
@pytest.mark.parametrize("name", ["model.keras", "card.json"])
def test_damaged_export_is_named(custom_run, table, tmp_path, name, damage):
    paretune.export(custom_run, out=tmp_path, allow_code=True)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(InputError, match=f"{tmp_path / name} is damaged"):
        paretune.predict(tmp_path, table)


@pytest.mark.parametrize("command", ["predict", "export"])
def test_damaged_model_of_a_run_is_rebuilt(numeric_run, table, tmp_path, command):
    run = paretune.status(shutil.copytree(numeric_run.directory, tmp_path / "run"))
    path = run.get_model_path(next(card for card in run.cards if card.recommended))
    path.write_bytes(truncate(path.read_bytes()))
    with pytest.warns(DamagedFileWarning, match="model.keras was damaged"):
        if command == "export":
            paretune.export(run, out=tmp_path / "model")
        actual = paretune.predict(tmp_path / "model" if command == "export" else run, table)
    pd.testing.assert_frame_equal(actual, paretune.predict(numeric_run, table), atol=1e-4)


def test_card_of_a_later_release_is_refused(numeric_run, table, tmp_path):
    card = paretune.export(numeric_run, out=tmp_path)
    (tmp_path / "card.json").write_text(card.model_copy(update={"format": 99}).model_dump_json())
    with pytest.raises(InputError, match="Upgrade paretune"):
        paretune.predict(tmp_path, table)


def test_configured_backend_is_overridden_and_caller_state_is_restored(numeric_run, table, tmp_path):
    table.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "keras.json").write_text(json.dumps({"backend": "torch", "floatx": "float64"}))
    trial = min({str(record.number) for record in numeric_run.records} - {c.name for c in numeric_run.cards})
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF", "TPU"))}
    result = subprocess.run(
        [sys.executable, "-c", CALLER_SCRIPT, numeric_run.directory, trial, "table.csv"],
        cwd=tmp_path,
        env=environment | {"KERAS_BACKEND": "jax", "KERAS_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert (result.stderr, result.stdout) == ("", f"{len(table)}\n")


def test_keras_imported_with_another_backend_is_named(numeric_run, tmp_path):
    with mock.patch("keras.config.backend", return_value="jax"), pytest.raises(RunError, match="jax backend"):
        paretune.export(numeric_run, out=tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_recurrent_layers_are_traced_without_cudnn_when_a_gpu_is_visible(numeric_run, tmp_path):
    import keras
    import tensorflow as tf

    def get_operation_types(model):
        function = tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec([None, 3, 1]))
        return {operation.type for operation in function.graph.get_operations()}

    layers = [keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True)), keras.layers.GRU(2)]
    original = keras.Sequential([keras.Input([3, 1]), *layers])
    original.save(tmp_path / "model.keras")
    with mock.patch("keras.src.backend.tensorflow.rnn._is_gpu_available", return_value=True):
        assert "CudnnRNNV3" in get_operation_types(original)
        with use_tensorflow_on_cpu():
            loaded = load_model(tmp_path / "model.keras", numeric_run.cards[0], allow_code=False)
            assert "CudnnRNNV3" not in get_operation_types(loaded)
