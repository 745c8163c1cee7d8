"""Each format, loaded in its own runtime."""

import json
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from running import QUICK_SPACE, run_in_process

import paretune
from paretune.data import model_inputs
from paretune.errors import InputError
from paretune.exporting.formats import FORMATS, make_identifiers
from paretune.exporting.verification import VerificationError, verify_outputs
from paretune.storage.directory import load_dataset

EXTRAS = {"onnx": ["tf2onnx", "onnxruntime"], "litert": ["ai_edge_litert"]}


@pytest.fixture(params=EXTRAS)
def extra(request):
    for package in EXTRAS[request.param]:
        pytest.importorskip(package)
    return request.param


@pytest.fixture(scope="module")
def category_run(table, tmp_path_factory):
    """Two categories, one embedded; a log target with zeros; names that differ only by case; a keyword."""
    data = table[["größe", "size (m/s) %", "day"]].assign(
        Shop=[f"é{row % 75}" for row in range(len(table))],
        X1=table["2024"],
        x1=table["2024"] ** 2,
        Cost=table["z/cost €"].round(),
        cost=table["2024"] + 5,
        **{"yield": table["2024"].abs()},
    )
    space = {
        "inputs": {"Shop": "category"},
        "heads": {"cost": "regression", "Cost": {"kind": "regression", "transform": "log"}},
        "space": QUICK_SPACE | {"numeric_encoding": "piecewise"},
        "search": {"finals": False},
    }
    data = data.iloc[np.arange(2 * len(data)) % len(data)].assign(noise=np.arange(2 * len(data)) % 11 / 3)
    return run_in_process(space, tmp_path_factory.mktemp("category") / "run", data=data, trials=1), data


@pytest.fixture(scope="module")
def packed_run(tmp_path_factory):
    rng, start = np.random.default_rng(0), np.datetime64("2021-03-01T00:00")
    columns = {"y": rng.normal(size=60)}
    for index in range(2):
        columns[f"gene{index}"] = rng.choice(["AA", "é", ""], 60)
        columns[f"day{index}"] = start + 1440 * rng.integers(100, size=60)
        columns[f"minute{index}"] = start + rng.integers(30_000, size=60)
    space = {"heads": ["y"], "space": QUICK_SPACE, "search": {"finals": False}}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(model_inputs, "MAX_UNPACKED_COLUMNS", 5)
        return run_in_process(space, tmp_path_factory.mktemp("packed") / "run", data=columns, trials=1)


def test_savedmodel_serves_any_names(mixed_run, table, tmp_path):
    import tensorflow as tf

    paretune.export(mixed_run, out=tmp_path, format="savedmodel")
    signature, dataset = json.loads((tmp_path / "signature.json").read_bytes()), load_dataset(mixed_run)
    loaded = tf.saved_model.load(str(tmp_path / "saved_model"))
    outputs = loaded.signatures["serving_default"](
        **{signature["inputs"][column]: tf.constant(values) for column, values in dataset.inputs.items()}
    )
    expected = paretune.predict(tmp_path, table)["z/cost €"].to_numpy()[dataset.source_rows]
    np.testing.assert_allclose(outputs[signature["outputs"]["z/cost €"]][:, 0], expected, atol=1e-5)


def test_format_supports_numbers_dates_and_categories(extra, category_run, tmp_path):
    run, data = category_run
    paretune.export(run, out=tmp_path, format=extra)
    signature, dataset = json.loads((tmp_path / "signature.json").read_bytes()), load_dataset(run)
    row = {signature["inputs"][column]: values[:1] for column, values in dataset.inputs.items()}
    file = str(tmp_path / signature["files"][extra])
    heads = ["Cost", "cost"]
    assert {"Shop", "X1", "x1_2"} <= row.keys()
    if extra == "onnx":
        import onnxruntime

        actual = onnxruntime.InferenceSession(file).run(heads, row)
    else:
        from ai_edge_litert.interpreter import Interpreter

        row = {n: np.strings.encode(v.astype(str)) if v.dtype == object else v for n, v in row.items()}
        outputs = Interpreter(file).get_signature_runner()(**row)
        actual = [outputs[head] for head in heads]
    expected = paretune.predict(tmp_path, data)[heads].iloc[dataset.source_rows[0]]
    np.testing.assert_allclose(np.ravel(actual), expected, atol=1e-4)


def test_format_supports_packed_inputs(extra, packed_run, tmp_path):
    paretune.export(packed_run, out=tmp_path, format=extra)  # verifies the outputs in the format's runtime
    signature = json.loads((tmp_path / "signature.json").read_bytes())
    assert set(signature["inputs"]) == {"categories", "dates", "float64_dates"}


def test_format_rejects_text_inputs(extra, mixed_run, tmp_path):
    with pytest.raises(InputError, match=r"does not support this model: .* tags column 'my tags'"):
        paretune.export(mixed_run, out=tmp_path / "out", format=["savedmodel", extra])
    assert not (tmp_path / "out").exists()


def test_format_supports_ensemble(extra, numeric_run, tmp_path):
    paretune.export(numeric_run, out=tmp_path, trial="ensemble", format=extra)
    assert (tmp_path / FORMATS[extra].file_name).is_file()


def test_unsupported_operations_are_named(extra, custom_run, tmp_path):
    with pytest.raises(InputError, match="does not support this model: it lacks the operations Digamma"):
        paretune.export(custom_run, out=tmp_path, format=extra, allow_code=True)


@pytest.mark.parametrize("is_wrong", [lambda rows: rows == 1, lambda rows: rows > 1], ids=["one", "many"])
def test_runtime_with_different_outputs_is_rejected(is_wrong, numeric_run, tmp_path):
    from paretune.exporting.converters import CONVERTERS

    converter = CONVERTERS["savedmodel"]

    def load(path):
        call = converter.load(path)
        return lambda inputs: {name: v + float(is_wrong(len(v))) for name, v in call(inputs).items()}

    with (
        mock.patch.dict(CONVERTERS, savedmodel=converter._replace(load=load)),
        pytest.raises(InputError, match="differs by up to 1"),
    ):
        paretune.export(numeric_run, out=tmp_path / "out", format="savedmodel")
    assert not (tmp_path / "out").exists()


def test_documented_examples_run(numeric_run, tmp_path, monkeypatch):
    for package in EXTRAS["onnx"]:
        pytest.importorskip(package)
    manual = (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8")
    paretune.export(numeric_run, out=tmp_path, trial=numeric_run.cards[0].name, format="onnx")
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", manual, re.S):
        exec(example, scope := {})
        assert len(scope["outputs"]) == 2


def test_identifiers_are_ascii_and_distinct():
    columns = ["a b", "a/b", "a_b", "温度", "湿度", "1", "self", "class", "X1", "x1", "numbers"]
    inputs, outputs = make_identifiers(columns, ["é", "numbers"])
    identifiers = {*inputs.values(), *outputs.values()}
    assert len(identifiers) == 13
    assert all(name.isascii() and name.isidentifier() for name in identifiers)
    assert [inputs[name] for name in ("a_b", "X1", "x1", "class")] == ["a_b", "X1", "x1_2", "column_class"]
    assert outputs["é"] == "e"


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_mismatch_is_detected_at_any_scale(unit):
    values = np.linspace(-1, 1, 9)[:, None] * unit
    verify_outputs({"y": values}, {"y": values + 1e-6 * unit})
    with pytest.raises(VerificationError):
        verify_outputs({"y": values + 1e9 * unit}, {"y": values + (1e9 + 1) * unit})
    for wrong in (values + 0.01 * unit, values * np.nan, values[:, 0]):
        with pytest.raises(VerificationError):
            verify_outputs({"y": values}, {"y": wrong})
