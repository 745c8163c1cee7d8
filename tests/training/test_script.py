"""Searches of the user's own `train` function, in this process."""

import gc
import sys
from unittest import mock

import keras
import numpy as np
import pytest
from running import run_in_process

import paretune
from paretune.cli.summary import print_summary

X = np.linspace(-1, 1, 8, dtype="float32")[:, None]


@pytest.fixture(autouse=True)
def frozen_heap(monkeypatch):
    """As in a worker, where it keeps each report's search for live models short."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    gc.freeze()
    yield
    gc.unfreeze()


def make_model():
    return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])


def set_slope(model, slope):
    """Returns the metrics for a true slope of 2."""
    model.set_weights([np.full((1, 1), slope)])
    return {"error": abs(slope - 2), "slope": slope}


def search(directory, train, space=None, **options):
    document = {"train": train, "objectives": {"error": "minimize", "slope": "maximize"}, "space": space}
    return run_in_process(document, directory, **{"trials": 1} | options)


def get_saved_slope(run, card):
    return float(keras.saving.load_model(run.get_model_path(card)).get_weights()[0][0, 0])


def test_front_holds_the_scores_of_the_returned_weights(tmp_path, capsys):
    def train(params, report):
        model = make_model()
        for slope in (1, params["best"], 9):
            report(set_slope(model, slope))
        set_slope(model, params["best"])  # as EarlyStopping(restore_best_weights=True) does
        return model

    run = search(tmp_path, train, {"best": [1.5, 2.0, 2.5]}, trials=3, early_stopping=False)
    assert sorted(run.front["val/slope"]) == [2, 2.5]
    assert [get_saved_slope(run, card) for card in run.cards] == run.front["val/slope"].tolist()
    assert set(run.trials.best_epoch) == {2}
    assert "slope" in (run.directory / "report.html").read_text()

    number = run.trials.query("`hp/best` == 1.5").trial.item()
    paretune.export(run, trial=number, out=tmp_path / "model", allow_code=True)
    assert keras.saving.load_model(tmp_path / "model/model.keras").get_weights()[0] == 1.5
    with pytest.raises(paretune.InputError, match="train"):
        paretune.predict(run, {"x": X})
    with pytest.raises(paretune.InputError, match="only models are its trials"):
        paretune.export(run, trial="ensemble", out=tmp_path / "model")
    capsys.readouterr()
    print_summary(run)
    assert "val slope" not in capsys.readouterr().out


def test_report_raises_to_prune_and_a_resume_adds_trials(tmp_path):
    def train(params, report):
        model = make_model()
        for _ in range(5):
            report(set_slope(model, params["slope"]))
        return model

    space = {"slope": [2.0, 1.9, 1.8, 0.1, 0.2]}
    search(tmp_path, train, space, trials=4, sampler="grid")
    trials = search(tmp_path, train, space, trials=5, sampler="grid").trials
    assert trials.state.tolist() == ["complete"] * 3 + ["stopped"] * 2
    assert trials.epochs.tolist() == [5, 5, 5, 3, 3]


def test_resume_with_only_pruned_trials_trains_a_new_model(tmp_path):
    def train(params, report):
        model = make_model()
        for _ in range(4):
            report(set_slope(model, params["slope"]))
        return model

    space = {"slope": [2.0, 1.9, 0.1]}
    with (
        mock.patch("paretune.search.pruner.ParetoPruner.should_prune", return_value=True),
        pytest.raises(paretune.RunError, match="No trial gave a model"),
    ):
        search(tmp_path, train, space, trials=2, sampler="grid")
    run = search(tmp_path, train, space, trials=3, sampler="grid")
    assert run.trials.state.tolist() == ["stopped", "stopped", "complete"]
    assert [get_saved_slope(run, card) for card in run.cards] == [pytest.approx(0.1)]


def test_time_limit_saves_the_model_of_the_last_report(tmp_path):
    def train(params, report):
        model = make_model()
        for epoch in range(10**9):
            report(set_slope(model, float(epoch)))

    run = search(tmp_path, train, trials=None, time=1)
    assert run.trials.state.tolist() == ["stopped"]
    assert get_saved_slope(run, run.cards[0]) == run.cards[0].validation["slope"]


def test_nan_and_an_exception_end_only_their_trials(tmp_path):
    def train(params, report):
        model = make_model()
        report(set_slope(model, {"good": 2.0, "nan": float("nan")}[params["case"]]))
        return model

    trials = search(tmp_path, train, {"case": ["good", "nan", "typo"]}, trials=3, sampler="grid").trials
    assert trials.state.tolist() == ["complete", "diverged", "failed"]
    assert trials.error[2] == "KeyError: 'typo'"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no model", "must return a keras.Model, but returned NoneType"),
        ("misspelled", "never reported 'error'.*Did you mean 'errors'"),
        ("changed", "not those of any report"),
    ],
)
def test_script_that_breaks_the_contract_gets_its_cause(tmp_path, fault, message):
    def train(params, report):
        model = make_model()
        metrics = set_slope(model, 2.0)
        report({"errors": 0, "slope": 2} if fault == "misspelled" else metrics)
        set_slope(model, 3.0)
        return None if fault == "no model" else model

    with pytest.raises(paretune.InputError, match=message):
        search(tmp_path, train)
