"""Run directories and an export that release 0.1 wrote. Every later release must open them whole."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from running import run_in_process

import paretune

ARCHIVE = Path(__file__).parents[1] / "fixtures/format_1.tar.xz"
RUN_NAMES = ["table", "text", "custom"]


@pytest.fixture(autouse=True)
def stored_runs(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected/runs.json").read_text())


def load_table(name):
    return dict(np.load("custom.npz")) if name == "custom" else f"{name}.csv"


def assert_same_predictions(model, name, expected_name):
    expected = pd.read_csv(f"expected/{expected_name}.csv")
    actual = paretune.predict(model, load_table(name), allow_code=True)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-4, atol=1e-6)


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", RUN_NAMES)
def test_run_opens_unmodified_and_reports(name, stored_runs):
    files = read_files(name)
    run = paretune.status(name)
    assert run.is_finished
    for frame, file in ((run.trials, "trials.csv"), (run.front, "front.csv")):
        stored = pd.read_csv(Path(name, file))
        assert set(stored) <= set(frame)
        numbers = stored.select_dtypes("number").dropna(axis=1, how="all")
        pd.testing.assert_frame_equal(frame[list(numbers)], numbers, check_dtype=False)
    assert read_files(name) == files
    assert all(head.name in paretune.report(name).read_text() for head in run.info.heads)


@pytest.mark.parametrize("name", RUN_NAMES)
def test_front_predicts_and_exports_the_same_values(name):
    assert_same_predictions(name, name, name)
    paretune.export(name, out="model", allow_code=True)
    assert_same_predictions("model", name, name)


@pytest.mark.parametrize("name", RUN_NAMES)
def test_trial_off_the_front_exports_the_same_values(name, stored_runs):
    paretune.export(name, trial=stored_runs[name]["off_front_trial"], out="model", allow_code=True)
    assert_same_predictions("model", name, f"{name}_off_front")


def test_trial_off_the_front_extrapolates_without_clipping(stored_runs):
    paretune.export("table", trial=stored_runs["table"]["off_front_trial"], out="model")
    rows = pd.read_csv("table.csv", dtype={"city": str}).iloc[[0, 0]].assign(load=[100, 200])
    assert paretune.predict("model", rows)["price"].nunique() == 2


def test_interval_is_refused_for_a_model_without_a_calibration():
    with pytest.raises(paretune.InputError, match=r"paretune 0\.1 did not store"):
        paretune.predict("export", "table.csv", interval=0.9)


def test_export_predicts_the_same_values():
    assert_same_predictions("export", "table", "export")


@pytest.mark.parametrize("name", RUN_NAMES)
def test_run_resumes(name, stored_runs):
    previous = paretune.status(name).records
    data = load_table(name) if name == "custom" else None
    run = run_in_process(f"{name}.yaml", name, data=data, trials=len(previous) + 2)
    assert len(previous) == stored_runs[name]["trial_count"]
    assert run.records[:-2] == previous
    assert {trial.state for trial in run.records[-2:]} <= {"complete", "stopped"}
    assert run.is_finished
    assert len(paretune.predict(run, load_table(name), allow_code=True)) >= 100
    assert not any(column.clip for column in paretune.status(name).info.inputs)
