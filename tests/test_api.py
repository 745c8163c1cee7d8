"""The public functions, as a program or a notebook calls them."""

import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import typer.main
from running import QUICK_SPACE, run_in_process
from simulation import SimulatedRunner

import paretune
from paretune.cli.main import app
from paretune.config.data import DataConfig
from paretune.config.schema import SearchConfig
from paretune.data.examples import make_example_table

TABLE = make_example_table("buildings")[:120]
TARGETS = ["heating_load", "cooling_load"]
# As in a notebook: no script file, a running event loop, and a stdout without a descriptor.
NOTEBOOK = f"""
import asyncio, contextlib, io, logging, os, sys
import paretune, pandas, ray
from ray import tune

SCALE = 2

def build(hp, inputs, heads):
    import keras
    tensor = inputs["columns"].tensor
    model = keras.Model({{"columns": tensor}}, {{"y": keras.layers.Dense(1)(keras.layers.Dense(SCALE)(tensor))}})
    assert os.nice(0) == NICENESS
    return model

def worst_error(y_true, y_pred):
    return abs(y_true - y_pred).max()

class Printer(tune.Callback):
    def on_trial_complete(self, iteration, trials, trial, **info):
        print("callback", trial.last_result["state"])

async def cell():
    frame = pandas.DataFrame({{"x": range(60), "y": range(5, 65)}})
    head = dict(loss=lambda y_true, y_pred: abs(y_true - y_pred), objective=worst_error, direction="minimize")
    custom = dict(heads=dict(y=head), model=build, space=dict(epochs=2, numeric_encoding="standard"))
    for space in custom, dict(heads=["y"], space={QUICK_SPACE}):
        out = f"run{{len(space)}}"
        run = paretune.run(space, data=frame, out=out, trials=1, workers=1, finals=False, callbacks=[Printer()])
        assert run.front.recommended.tolist() == [True] and not ray.is_initialized()

def get_state():
    loggers = [logging.getLogger(name) for name in (None, "ray", "paretune")]
    logger_states = [(each.handlers[:], each.level, each.propagate) for each in loggers]
    return dict(os.environ), sys.stderr, logger_states

NICENESS = os.nice(3)
os.environ["KERAS_BACKEND"] = "jax"
state = get_state()
with contextlib.redirect_stdout(io.StringIO()) as output:
    asyncio.run(cell())
assert output.getvalue().count("recommended") == output.getvalue().count("callback complete") == 2
assert get_state() == state, [(a, b) for a, b in zip(get_state(), state) if a != b]
assert paretune.status("run3").front["val/y/worst_error"][0] > 0
assert paretune.status("run3").front.parameters[0] == 7
"""


def test_two_searches_in_one_process_leave_its_state_unchanged(tmp_path):
    process = subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, ""), process.stderr
    assert "SCALE = 2" in (tmp_path / "run3/code/build.py").read_text()


def test_plain_function_is_stored_with_what_it_uses_and_compared_on_a_resume(tmp_path):
    import keras

    class Scale(keras.layers.Layer):
        def call(self, values):
            return values * factor

    def build(hp, inputs, heads):
        tensor = inputs["columns"].tensor
        return keras.Model({"columns": tensor}, {"heating_load": Scale()(keras.layers.Dense(1)(tensor))})

    factor, document = 2, {"heads": ["heating_load"], "model": build, "space": {"epochs": 2}}
    run = run_in_process(document, tmp_path, data=TABLE, trials=1, finals=False)
    assert document["model"] is build
    assert np.isfinite(paretune.predict(run, TABLE, allow_code=True).heating_load).all()
    factor = 3
    with pytest.raises(paretune.InputError, match=r"the file build\.py has changed"):
        run_in_process(document, tmp_path, data=TABLE, trials=2, finals=False)


@pytest.mark.parametrize("names", [("test_data", "validation_data"), ("test", "validation")])
def test_held_out_rows_can_be_data_frames(tmp_path, names):
    tables = dict(zip(names, (TABLE[100:], TABLE[70:100]), strict=True))
    run = run_in_process(
        TABLE[:70], tmp_path, SimulatedRunner, targets=TARGETS, trials=1, finals=False, **tables
    )
    assert run.info.row_counts == {"all": 120, "training": 70, "validation": 30, "test": 20}
    assert run.info.command.startswith("paretune.run(TABLE, targets=['heating_load', 'cooling_load'], ")


def test_several_files_form_one_table_and_the_command_repeats_the_call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"a1": TABLE[:50], "a2": TABLE[50:100], "test": TABLE[100:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    options = {"targets": TARGETS, "test_data": "test.csv", "trials": 1, "distill": False}
    for out, table in (("list", ["a1.csv", "a2.csv"]), ("glob", "a*.csv")):
        run = run_in_process(table, out, SimulatedRunner, **options)
        assert (run.info.row_counts["all"], run.info.row_counts["test"]) == (120, 20)
        words = run.info.command.replace("'", "").split()
        context = typer.main.get_command(app).commands["run"].make_context("run", words[2:])
        assert (list(context.params["targets"]), list(context.params["test_data"])) == (TARGETS, ["test.csv"])
    assert pd.read_csv("list/split.csv").equals(pd.read_csv("glob/split.csv"))


def test_public_functions_have_signatures_and_docstrings():
    names = ["evaluate", "export", "init", "predict", "refit", "report", "run", "status"]
    assert {*names, "ParetoSearch", "ReportCallback", "Run", "InputError"} <= set(dir(paretune))
    for function in (getattr(paretune, name) for name in names):
        assert all(p.kind != p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())
        assert "Args:" in function.__doc__
        assert "Returns:" in function.__doc__
    assert {*SearchConfig.model_fields, *DataConfig.model_fields} <= set(
        inspect.signature(paretune.run).parameters
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trails": 3}, "Did you mean 'trials'"),
        ({"trials_per_gpu": 2}, "renamed to 'workers_per_gpu'"),
        ({"patience": 2}, "renamed to 'worker_timeout'"),
        ({"sampler": "custom"}, "only Python can pass one"),
        ({"sampler": 3}, "Optuna sampler, but got 3"),
        ({"callbacks": [print]}, "ray.tune.Callback"),
        ({"address": "ray://127.0.0.1:10001"}, "--address auto"),
    ],
)
def test_invalid_argument_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(paretune.InputError, match=message):
        paretune.run(TABLE, targets=TARGETS, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
