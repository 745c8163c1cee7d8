"""Selecting, rebuilding and verifying the model to export."""

import shutil
from unittest import mock

import pytest
from exporting.files import list_names, read_tree
from running import cli, run_in_process

import paretune
from paretune.errors import InputError, RunError
from paretune.exporting.export import select_model
from paretune.storage.run import Run

SCRIPT = """
import keras

def train(params, report):
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(params["width"])])
    report({"val_loss": 1 / params["width"]})
    return model
"""


@pytest.fixture
def copied_run(numeric_run, tmp_path):
    return Run(shutil.copytree(numeric_run.directory, tmp_path / "run"))


def find_off_front_trial(run, state):
    on_front = {card.name for card in run.cards}
    return next(item for item in run.records if item.state == state and str(item.number) not in on_front)


def test_default_is_recommended_model(numeric_run, tmp_path):
    card = paretune.export(numeric_run, out=tmp_path, format="keras")
    assert card.recommended
    assert list_names(tmp_path) == {"model.keras", "card.json"}
    assert (tmp_path / "model.keras").read_bytes() == numeric_run.get_model_path(card).read_bytes()


def test_prefer_and_require_use_validation_scores(numeric_run, tmp_path):
    best = min(card.validation["1/log_loss"] for card in numeric_run.cards)
    assert paretune.export(numeric_run, out=tmp_path, prefer="1").validation["1/log_loss"] == best
    min_parameters = min(card.parameters for card in numeric_run.cards)
    assert (
        paretune.export(numeric_run, out=tmp_path, require=f"parameters<={min_parameters}").parameters
        == min_parameters
    )


def test_selection_ignores_test_scores(numeric_run):
    cards = [
        numeric_run.cards[0].model_copy(
            update={
                "name": name,
                "recommended": name == "1",
                "validation": numeric_run.cards[0].validation | {"1/log_loss": validation},
                "test": {"1/log_loss": 1 - validation},
            }
        )
        for name, validation in (("0", 0.1), ("1", 0.9))
    ]
    run = mock.Mock(cards=cards, info=numeric_run.info, records=[])
    assert (
        select_model(run, None, ["1"], []).name
        == select_model(run, None, [], ["1.log_loss<=0.5"]).name
        == "0"
    )
    with pytest.raises(InputError, match=r"nearest is model 0, with 1/log_loss 0\.1"):
        select_model(run, None, [], ["1.log_loss<=0.05"])


def test_unmet_requirement_names_a_trial_off_the_front_that_meets_it(numeric_run):
    cards = [card for card in numeric_run.cards if card.name == "ensemble"]
    run = mock.Mock(cards=cards, info=numeric_run.info, records=numeric_run.records)
    limit = min(trial.parameters for trial in numeric_run.records)
    with pytest.raises(InputError, match=r"use --trial \d+") as error:
        select_model(run, None, [], [f"parameters<={limit}"])
    number = int(str(error.value).split()[-1].rstrip("."))
    assert numeric_run.records[number].parameters == limit


def test_infeasible_constraint_exits_2_and_names_nearest_model(numeric_run, tmp_path):
    result = cli(
        "export", numeric_run.directory, "--out", tmp_path / "a", "--require", "parameters<=1", status=2
    )
    assert "The nearest is model" in result.stderr
    assert not list_names(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "onxx"}, "Did you mean 'onnx'"),
        ({"trial": 99}, "no trial 99"),
        ({"trial": "ensemble"}, "no ensemble"),
        ({"trial": 0, "prefer": "1"}, "cannot be combined"),
    ],
)
def test_invalid_options_write_nothing(mixed_run, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        paretune.export(mixed_run, out=tmp_path / "out", **options)
    assert not list_names(tmp_path)


def test_missing_extra_is_named(numeric_run, tmp_path):
    with (
        mock.patch("importlib.util.find_spec", return_value=None),
        pytest.raises(InputError, match=r"pip install 'paretune\[litert\]'"),
    ):
        paretune.export(numeric_run, out=tmp_path, format="litert")


def test_ensemble_is_exported(numeric_run, tmp_path):
    assert len(paretune.export(numeric_run, out=tmp_path, trial="ensemble").trials) > 1


@pytest.mark.parametrize("state", ["complete", "stopped"])
def test_trial_without_checkpoint_is_retrained(copied_run, tmp_path, state):
    trial = find_off_front_trial(copied_run, state)
    first = paretune.export(copied_run, out=tmp_path / "first", trial=trial.number)
    shutil.rmtree(copied_run.directory / "weights")
    before = read_tree(copied_run.directory)
    again = paretune.export(copied_run, out=tmp_path / "again", trial=trial.number)
    assert (again.name, again.recommended) == (str(trial.number), False)
    assert again.validation == pytest.approx(trial.validation, rel=1e-3)
    assert again.test == pytest.approx(first.test, rel=1e-3)
    assert read_tree(copied_run.directory) == before


def test_model_that_does_not_match_its_card_is_rejected(copied_run, tmp_path):
    single, ensemble = copied_run.cards[0], copied_run.cards[-1]
    shutil.copy(copied_run.get_model_path(single), copied_run.get_model_path(ensemble))
    with pytest.raises(RunError, match="does not match its card"):
        paretune.export(copied_run, out=tmp_path / "new" / "out", trial="ensemble")
    assert not (tmp_path / "new").exists()


def test_script_model_is_exported_as_keras_only(table, tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(SCRIPT)
    space = {
        "train": f"{tmp_path / 'script.py'}:train",
        "objectives": {"val_loss": "minimize"},
        "space": {"width": [2, 4]},
    }
    run = run_in_process(space, tmp_path / "run", trials=2)
    card = paretune.export(run, out=tmp_path / "model")
    monkeypatch.chdir(tmp_path / "model")
    exec(card.usage, scope := {})
    assert scope["model"].output_shape == (None, 4)
    with pytest.raises(InputError, match="Export without --format"):
        paretune.export(run, out=".", format="onnx")
    with pytest.raises(InputError, match="has no input columns"):
        paretune.predict(".", table)
