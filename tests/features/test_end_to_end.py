"""Encodings and decodings, from a table through a search to the exported model's predictions."""

import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from running import run_in_process

import paretune
from paretune.data import model_inputs
from paretune.features.numeric import NumericEncoding

LINEAR = {"epochs": 40, "learning_rate": 0.03, "schedule": "cosine"}
CUSTOM_CODE = """
import keras

def build(hp, inputs, heads):
    image = inputs["image"].tensor
    mean = keras.ops.mean(image, axis=1, keepdims=True)
    outputs = {"level": 1e-3 * mean + 0 * keras.layers.Dense(1)(image), "size": keras.layers.Dense(3)(image / 1e3)}
    return keras.Model({"image": image}, outputs)

def sparse_loss(y_true, y_pred):
    return keras.losses.sparse_categorical_crossentropy(y_true, y_pred, from_logits=True)
"""


def run_baseline(directory, table, heads, baseline=LINEAR, **sections):
    space = {"heads": heads, "baseline": baseline, "data": {"split": "random"}} | sections
    return run_in_process(space, directory / "run", data=table, trials=1, finals=False)


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    """A run with a nearly constant input, dates with minutes, typed labels and a target with many zeros."""
    rng = np.random.default_rng(0)
    a, noise = rng.normal(size=(2, 400))
    table = pd.DataFrame(
        {
            "a": a,
            "tiny": np.where(np.arange(400) % 150 == 7, 1e-6, 0),
            "when": np.datetime64("2021-03-01T00:00") + rng.integers(30_000, size=400),
            "y": 10 + 2 * a + 0.1 * noise,
            "claims": np.maximum(20 * a + noise, 0),
            "code": np.array([101, 205, 999])[np.digitize(a, [-0.5, 0.5])],
            "late": (a > 0).astype(int),
            "paid": a < 0.3,
        }
    )
    heads = {"y": None, "claims": None, "code": "multiclass", "late": None, "paid": None}
    return run_baseline(tmp_path_factory.mktemp("shifted"), table, heads), table


@pytest.fixture(scope="module")
def offset(tmp_path_factory):
    """A run whose inputs and targets vary by less than float32 resolves."""
    seconds, minutes = np.random.default_rng(0).uniform(0, 3, (2, 300))
    minutes = (minutes * 10).astype(int)
    table = pd.DataFrame(
        {
            "timestamp": 1.7e9 + seconds,
            "when": np.datetime64("2024-05-01T12:00") + minutes,
            "total": 1e9 + 10 * seconds,
            "minutes": minutes * 1.0,
        }
    )
    return run_baseline(tmp_path_factory.mktemp("offset"), table, ["total", "minutes"]), table


def test_labels_keep_their_type(shifted):
    run, table = shifted
    predictions = paretune.predict(run, table)
    for name in ("code", "late", "paid"):
        assert predictions[name].dtype == table[name].dtype
        assert (predictions[name] == table[name]).mean() > 0.8


def test_target_with_many_zeros_is_never_negative(shifted):
    run, table = shifted
    predictions = paretune.predict(run, table.assign(a=table["a"] - 3 * (table.index == 0) * 3))
    assert predictions["claims"].min() == 0
    assert predictions["y"].min() < 0  # it has no zeros, so it extrapolates


@pytest.mark.parametrize("cell", [{"tiny": 3.0}, {"when": np.datetime64("2199-12-31T00:00")}])
def test_out_of_range_input_keeps_the_prediction_in_range(shifted, cell):
    run, table = shifted
    y_pred = paretune.predict(run, table.assign(a=0.0, **cell))["y"]
    assert y_pred.between(table["y"].min(), table["y"].max()).all()


def test_linear_model_extrapolates_far_beyond_the_training_range(shifted):
    run, table = shifted
    assert paretune.predict(run, table.assign(a=8.0))["y"].mean() == pytest.approx(26, abs=0.5)


def test_dates_with_minutes_are_float32_in_every_other_format(shifted, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("ai_edge_litert")
    paretune.export(shifted[0], out=tmp_path / "model", format=["onnx", "litert"])
    row = {
        name: np.array([[value]], "float32") for name, value in {"a": 0, "tiny": 0, "when": 18690.5}.items()
    }
    (from_onnx,) = onnxruntime.InferenceSession(tmp_path / "model/model.onnx").run(["y"], row)
    from_keras = keras.saving.load_model(tmp_path / "model/model.keras")(row)["y"]
    assert from_onnx.item() == pytest.approx(float(from_keras[0, 0]), abs=1e-3) == pytest.approx(10, abs=0.5)


def test_large_offsets_and_minutes_are_learned_scored_and_predicted(offset):
    run, table = offset
    predictions = paretune.predict(run, table)
    for name in ("total", "minutes"):
        assert (predictions[name] - table[name]).abs().mean() < 0.2
        assert run.cards[0].validation[f"{name}/mae"] < 0.2 and run.cards[0].test[f"{name}/mae"] < 0.2


def test_float64_columns_convert_or_are_refused_by_name(offset, tmp_path):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("ai_edge_litert")
    paretune.export(offset[0], out=tmp_path / "model", format=["savedmodel", "onnx"])
    assert (tmp_path / "model/model.onnx").exists()
    with pytest.raises(paretune.InputError, match=r"LiteRT.*'timestamp'"):
        paretune.export(offset[0], out=tmp_path / "model", format=["litert"])


def test_export_uses_the_stored_preprocessing(tmp_path, monkeypatch):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "y"])
    space = {"heads": ["y"], "space": {"epochs": 2, "trunk_depth": 0, "branch_depth": 0}}
    run = run_in_process(space, tmp_path / "run", data=table, trials=2, finals=False, early_stopping=False)
    (trial,) = [trial.number for trial in run.records if str(trial.number) != run.cards[0].name]
    monkeypatch.delattr(NumericEncoding, "fit")
    card = paretune.export(run, trial=trial, out=tmp_path / "model")
    is_validation = pd.read_csv(tmp_path / "run/split.csv")["part"] == "validation"
    residuals = (paretune.predict(tmp_path / "model", table)["y"] - table["y"])[is_validation]
    assert residuals.abs().mean() == pytest.approx(card.validation["y/mae"], rel=1e-4)


def test_custom_code_gets_unscaled_arrays_and_class_indexes(tmp_path):
    (code := tmp_path / "custom.py").write_text(CUSTOM_CODE)
    image = np.random.default_rng(0).normal(1000, 100, (60, 4))
    table = {"image": image, "level": image[:, 0], "size": np.array(["s", "m", "l"] * 20)}
    heads = {"level": None, "size": {"loss": f"{code}:sparse_loss"}}
    run = run_baseline(tmp_path, table, heads, {"epochs": 1}, model=f"{code}:build")
    y_true = image[pd.read_csv(tmp_path / "run/split.csv")["part"] == "training", 0]
    expected = y_true.mean() + y_true.std() * 1e-3 * image.mean(axis=1)
    np.testing.assert_allclose(paretune.predict(run, table, allow_code=True)["level"], expected, rtol=1e-5)


def test_wide_table_packs_each_column_type(tmp_path, monkeypatch):
    monkeypatch.setattr(model_inputs, "MAX_UNPACKED_COLUMNS", 9)
    rng, columns = np.random.default_rng(0), {}
    for index, labels in enumerate([["AA", "AG", "GG"], ["", "CC", "GG", "[UNK]"]]):
        start = np.datetime64(f"20{index}1-03-01T00:00")
        columns |= {
            f"gene{index}": rng.choice(labels, 300),
            f"x{index}": rng.normal(size=300),
            f"large{index}": 10.0 ** (9 + index) + rng.normal(size=300),
            f"day{index}": start + 1440 * rng.integers(100, size=300),
            f"minute{index}": start + rng.integers(30_000, size=300),
        }
    table = pd.DataFrame(columns)
    table["y"] = 6 * (table["gene1"] == "GG") + table["large1"] - 1e10
    space = {"heads": ["y"], "baseline": LINEAR, "data": {"split": "random"}}
    run = run_in_process(space, tmp_path / "run", data=table, trials=1)
    card = run.saved_front.recommended
    names = ["categories", "numbers", "float64_numbers", "dates", "float64_dates"]
    assert [column.packed_into for column in card.inputs] == 2 * names
    assert (paretune.predict(run, table)["y"] - table["y"]).abs().mean() < 0.2
    assert list(card.importance.heads["y"])[:2] == ["gene1", "large1"]

    paretune.export(run, out=tmp_path / "model", format=["savedmodel"])
    monkeypatch.chdir(tmp_path / "model")
    exec(card.usage, namespace := {})
    assert sorted(namespace["row"]) == sorted(names)
    assert np.isfinite(namespace["outputs"]["y"]).all()


def test_wide_table_has_one_packed_input(tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 1001))).add_prefix("x")
    table = table.assign(numbers=["p", "q"] * 20, y=rng.normal(size=40))
    run = run_baseline(tmp_path, table, ["y"], {"epochs": 1})
    is_validation = pd.read_csv(tmp_path / "run/split.csv")["part"] == "validation"
    y_pred = paretune.predict(run, table.iloc[:, ::-1])["y"]
    assert capsys.readouterr().err.count("outside the training range") == 20
    assert (y_pred - table["y"])[is_validation].abs().mean() == pytest.approx(
        run.cards[0].validation["y/mae"], rel=1e-4
    )

    paretune.export(run, out=tmp_path / "model", format=["savedmodel"])
    monkeypatch.chdir(tmp_path / "model")
    card = json.loads(Path("card.json").read_bytes())
    exec(card["usage"], namespace := {})
    packed = [column["name"] for column in card["inputs"] if column["packed_into"] == "numbers_"]
    row = {"numbers_": table[packed].to_numpy("float32")[:1], "numbers": keras.ops.convert_to_tensor([["p"]])}
    row["numbers_"] = keras.ops.convert_to_tensor(row["numbers_"])
    assert float(namespace["model"](row)["y"][0, 0]) == pytest.approx(y_pred[0], rel=1e-4)
