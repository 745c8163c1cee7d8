"""A repeat loses no model, a damaged file is named and rebuilt, and nothing secret is stored."""

import http.server
import shutil
import threading
from functools import partial
from pathlib import Path
from unittest import mock

import optuna
import pandas as pd
import pytest
from running import QUICK_SPACE, create_runner, run_in_process
from simulation import SimulatedRunner, make_document

import paretune
from paretune import DamagedFileWarning
from paretune.data.examples import make_example_table
from paretune.search.budget import Budget

TABLE = make_example_table("mixed")[:300]
SPACE = {
    "data": {"validation": 0.3},
    "heads": {"faulty": {"objective": "f1"}, "amount": None},
    "space": QUICK_SPACE | {"activation": "relu", "dropout": 0, "numeric_encoding": "standard"},
}


def search(directory, runner_factory=create_runner, **options):
    return run_in_process(SPACE, directory, runner_factory, data=TABLE, **{"trials": 5} | options)


def read_models(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.glob("models/*/*")}


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return search(tmp_path_factory.mktemp("original"))


@pytest.fixture
def directory(original, tmp_path):
    return shutil.copytree(original.directory, tmp_path / "run")


def test_interrupted_repeat_keeps_the_finished_front(original, directory):
    budget = Budget(0, trial_limit=50)

    def create_interrupting_runner(context):
        runner = create_runner(context)

        def step(commands):
            budget.is_interrupted = len(paretune.status(directory).records) > 5
            return runner.step(commands)

        return mock.Mock(step=step)

    with mock.patch.object(Budget, "from_config", return_value=budget), pytest.raises(KeyboardInterrupt):
        search(directory, create_interrupting_runner)
    run = paretune.status(directory)
    assert read_models(directory) == read_models(original.directory)
    assert (len(run.records) > 5, run.is_finished, run.current_front) == (True, False, original.saved_front)


def test_repeat_without_time_to_reevaluate_keeps_the_finished_front(original, directory):
    search(directory, trials=None, time=0.01)
    with mock.patch("paretune.search.budget.TimePolicy.get_refit_seconds_left", return_value=0):
        run = search(directory, trials=7)
    assert read_models(directory) == read_models(original.directory)
    assert (run.is_finished, len(run.records)) == (True, 7)
    assert "earlier models were kept" in run.saved_front.notes[-1]


def test_better_front_replaces_the_saved_one_and_spares_the_users_files(tmp_path):
    first = run_in_process(make_document(), tmp_path, SimulatedRunner, trials=1)
    user_files = [tmp_path / name for name in ("notes.partial", "models/0/a.1.partial", "weights/mine.npz")]
    names = ("weights/3.npz.77.partial", "models/distilled-200/model.keras.77.partial")
    partial_files = [tmp_path / name for name in names]
    for path in (*user_files, *partial_files):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    run = run_in_process(make_document(), tmp_path, SimulatedRunner, trials=30)
    assert run.saved_front.recommended.name != first.saved_front.recommended.name
    assert {path.parent.name for path in tmp_path.glob("models/*/card.json")} == {c.name for c in run.cards}
    assert all(path.exists() for path in user_files)
    assert "Resumes brought the total to 30 trials" in paretune.report(run).read_text()
    assert not any(path.exists() for path in partial_files)


def test_kill_while_the_front_is_committed_is_completed_by_the_next_start(tmp_path):
    run_in_process(make_document(), tmp_path, SimulatedRunner, trials=1)
    with (
        mock.patch("paretune.storage.front.commit_staged_front", side_effect=SystemExit),
        pytest.raises(SystemExit),
    ):
        run_in_process(make_document(), tmp_path, SimulatedRunner, trials=20)
    assert [card.name for card in paretune.status(tmp_path).cards] == ["0"]
    run = run_in_process(make_document(), tmp_path, None, trials=20)
    assert run.is_finished
    assert not run.find_damaged_models()


@pytest.mark.parametrize("damage", [truncate, Path.unlink, partial(Path.write_bytes, data=b"")])
def test_damaged_study_is_rebuilt_from_the_trials_table(original, directory, damage):
    damage(directory / "study.db")
    with pytest.warns(DamagedFileWarning, match=r"study\.db is (damaged|missing)"):
        pd.testing.assert_frame_equal(paretune.status(directory).trials, original.trials)
    with pytest.warns(DamagedFileWarning):
        run = search(directory)
    assert not run.damaged_files
    assert [trial.trial_config for trial in run.records] == [trial.trial_config for trial in original.records]
    assert len(optuna.load_study(study_name=None, storage=f"sqlite:///{directory}/study.db").trials) == 5
    assert read_models(directory) == read_models(original.directory)


def test_damaged_study_without_a_trials_table_is_named_and_left_alone(directory):
    truncate(directory / "study.db")
    (directory / "trials.csv").unlink()
    with pytest.raises(paretune.InputError, match=r"study\.db is damaged.*trials\.csv"):
        search(directory)
    assert (directory / "study.db").exists()


def test_damaged_front_is_rebuilt_from_the_cards(original, directory):
    truncate(directory / "front.json")
    with pytest.warns(DamagedFileWarning, match=r"front\.json is damaged"):
        paretune.report(directory)
    with pytest.warns(DamagedFileWarning):
        run = search(directory)
    assert sorted(run.cards, key=lambda card: card.name) == sorted(original.cards, key=lambda card: card.name)
    assert run.saved_front.dummy.test["amount/mae"] == pytest.approx(
        original.saved_front.dummy.test["amount/mae"]
    )
    assert read_models(directory) == read_models(original.directory)


def test_damaged_checkpoint_is_trained_again(original, directory, tmp_path):
    number = next(
        t.number
        for t in original.records
        if t.state == "complete" and t.number not in set(original.front.trial)
    )
    truncate(directory / f"weights/{number}.npz")
    with pytest.warns(DamagedFileWarning, match=rf"{number}\.npz is damaged"):
        card = paretune.export(directory, trial=number, out=tmp_path / "model")
    assert card.validation == pytest.approx(original.records[number].validation)


@pytest.mark.parametrize("command", ["predict", "run"])
def test_damaged_model_is_rebuilt_with_the_same_predictions(original, directory, command):
    truncate(paretune.status(directory).get_model_path(original.saved_front.recommended))
    if command == "run":
        search(directory)
    else:
        with pytest.warns(DamagedFileWarning, match=r"model\.keras was damaged"):
            paretune.predict(directory, TABLE[:1])
    assert not paretune.status(directory).find_damaged_models()
    pd.testing.assert_frame_equal(
        paretune.predict(directory, TABLE), paretune.predict(original, TABLE), rtol=1e-3
    )


def test_url_secrets_are_not_stored(tmp_path, monkeypatch):
    make_example_table("buildings")[:60].to_csv(tmp_path / "table.csv", index=False)
    monkeypatch.chdir(tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://user:hunter2@127.0.0.1:{server.server_port}/table.csv?token=hunter2"
        run = run_in_process(
            url, None, SimulatedRunner, targets=["heating_load", "cooling_load"], trials=1, finals=False
        )
        server.shutdown()
    assert run.directory == Path("results/table")
    assert "table.csv" in run.info.command
    assert not [
        path for path in run.directory.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ]


@pytest.mark.parametrize("is_recommended", [False, True])
def test_lost_model_does_not_let_a_worse_front_replace_the_others(original, directory, is_recommended):
    lost = next(card for card in original.cards if card.recommended == is_recommended)
    (directory / "models" / lost.name / "model.keras").unlink()
    with (
        mock.patch("paretune.selection.front.reproduce_model", return_value=None),
        mock.patch("paretune.search.budget.TimePolicy.get_refit_seconds_left", return_value=0),
    ):
        run = search(directory)
    expected = {
        path: file for path, file in read_models(original.directory).items() if lost.name not in path.parts
    }
    assert read_models(directory) == expected
    assert [card.recommended for card in run.cards].count(True) == 1
    assert f"model {lost.name} was damaged" in run.saved_front.notes[0]
