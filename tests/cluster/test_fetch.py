"""From the head's run directory to the user's, with a copy in place of rsync."""

import csv
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest import mock

import optuna
import pytest
from cluster.trees import read_tree

from paretune.cluster import on_head
from paretune.cluster.download import fetch_into
from paretune.config.trial_config import TrialConfig
from paretune.errors import InputError
from paretune.io.files import write_atomically
from paretune.pareto.objective import Objective
from paretune.storage.records import RunInfo, TrialRecord
from paretune.storage.run import Run
from paretune.storage.study import StudyWriter

REMOTE = on_head.RESULTS / "demo"
OBJECTIVES = [Objective(name="y", key="y/mae")]


@pytest.fixture(autouse=True)
def head(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start_run()


def start_run():
    texts = dict.fromkeys(["name", "table", "command", "split"], "demo")
    lists = {key: [] for key in ("inputs", "heads", "notes", "initial_params")}
    dicts = {
        key: {}
        for key in ("versions", "row_counts", "ignored_columns", "dialect", "user_config", "fingerprints")
    }
    write_atomically(
        REMOTE / "run.json", RunInfo(objectives=OBJECTIVES, **texts, **lists, **dicts).model_dump_json()
    )
    write_atomically(REMOTE / "space.yaml", "data: {example: line}\nheads: [y]")
    open_study(REMOTE).close()


def open_study(directory):
    run = Run(directory)
    space = mock.Mock(searched={}, get_baseline=lambda: None)
    return StudyWriter(directory / "study.db", run.info, space, [], [])


def record_trial(number, directory=REMOTE, seconds=1.0):
    """Record a trial that dominates all previous ones, in the order that a search does."""
    write_atomically(directory / f"weights/{number}.npz", "weights")
    trial_config = TrialConfig(trunk=(), branches=((),), loss_weights=(1,))
    trial = TrialRecord(
        number=number, state="stopped", params={}, trial_config=trial_config, seed=0, seconds=seconds
    )
    with closing(open_study(directory)) as study:
        study.add(trial)
    (directory / f"weights/{number - 1}.npz").unlink(missing_ok=True)


def download_snapshot(directory):
    snapshot = on_head.create_snapshot("demo")
    shutil.copytree(snapshot, directory)
    on_head.delete_snapshot(snapshot)


def fetch(out, name="demo"):
    fetch_into([out], name, download_snapshot)


def test_fetch_matches_study_and_omits_temporary_files(tmp_path):
    record_trial(0)
    record_trial(1)
    (REMOTE / "trials.csv").write_text("trial,state\n0,stopped\n1,sto")
    (REMOTE / "front.json.7.partial").touch()
    (REMOTE / ".paretune.lock").touch()
    fetch(tmp_path / "out")
    files = read_tree(tmp_path / "out")
    assert set(files) == {
        ".fetched.json",
        "run.json",
        "space.yaml",
        "study.db",
        "trials.csv",
        "weights/1.npz",
    }
    rows = csv.DictReader(files["trials.csv"].decode().splitlines())
    assert [(row["trial"], row["state"]) for row in rows] == [("0", "stopped"), ("1", "stopped")]
    assert on_head.summarize_runs() == {"demo": (2, False)}
    assert not any(on_head.SNAPSHOTS.iterdir())


def test_reserved_trial_is_not_counted():
    record_trial(0)
    optuna.load_study(study_name=None, storage=f"sqlite:///{REMOTE}/study.db").enqueue_trial({})
    assert on_head.summarize_runs() == {"demo": (1, False)}


def test_damaged_run_is_listed_and_copied():
    for name in ("study.db", "front.json", "trials.csv"):
        (REMOTE / name).write_text("damaged " * 20)
    assert on_head.summarize_runs() == {"demo": (0, False)}
    assert read_tree(Path(on_head.create_snapshot("demo"))) == read_tree(REMOTE)


def test_snapshot_of_the_mlflow_store_does_not_change():
    with closing(sqlite3.connect(REMOTE / "mlflow.db", autocommit=True)) as store:
        store.execute("CREATE TABLE metrics AS SELECT 1")
        copy = Path(on_head.create_snapshot("demo"))
        store.execute("INSERT INTO metrics VALUES (2)")
    with closing(sqlite3.connect(copy / "mlflow.db")) as store:
        assert store.execute("SELECT * FROM metrics").fetchall() == [(1,)]


def test_snapshot_locks_study_and_retries_when_a_file_is_replaced(monkeypatch):
    names = ["models/0/model.keras", "front.json"]
    for name in names:
        write_atomically(REMOTE / name, "old")
    link = on_head.os.link

    def link_and_replace_files(source, target):
        link(source, target)
        if source.read_bytes() == b"old":
            for name in names:
                write_atomically(REMOTE / name, "new")
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                sqlite3.connect(REMOTE / "study.db", timeout=0).execute("BEGIN EXCLUSIVE")

    monkeypatch.setattr(on_head.os, "link", link_and_replace_files)
    copy = Path(on_head.create_snapshot("demo"))
    assert [(copy / name).read_text() for name in names] == ["new", "new"]


def test_second_fetch_removes_deleted_files_and_keeps_user_files(tmp_path):
    out = tmp_path / "out"
    record_trial(0)
    write_atomically(REMOTE / "models/0/model.keras", "model")
    fetch(out)
    (out / "notes.txt").write_text("mine")
    record_trial(1)
    shutil.rmtree(REMOTE / "models")
    fetch(out)
    assert len(Run(out).records) == 2
    assert [path.name for path in (out / "weights").iterdir()] == ["1.npz"]
    assert not (out / "models").exists()
    assert (out / "notes.txt").read_text() == "mine"


def restart_remote_run(out):
    shutil.rmtree(REMOTE)
    start_run()
    record_trial(0, seconds=2.0)


@pytest.mark.parametrize(
    ("change", "name", "message"),
    [
        (lambda out: (out / ".fetched.json").unlink(), "demo", "is not a fetch of demo"),
        (lambda out: None, "other", "is not a fetch of other"),
        (lambda out: record_trial(1, out), "demo", "holds trials that the cluster's demo does not"),
        (restart_remote_run, "demo", "holds trials that the cluster's demo does not"),
    ],
    ids=["local run", "another search", "resumed locally", "restarted"],
)
def test_unrelated_directory_is_not_modified(tmp_path, change, name, message):
    out = tmp_path / "out"
    record_trial(0)
    fetch(out)
    change(out)
    before = read_tree(out)
    with pytest.raises(InputError, match=message):
        fetch(out, name)
    assert before.items() <= read_tree(out).items()


def test_first_destination_that_holds_nothing_else_is_used(tmp_path):
    destinations = [tmp_path / name for name in ("local", "resumed", "free")]
    record_trial(0)
    write_atomically(destinations[0] / "notes.txt", "mine")
    fetch(destinations[1])
    record_trial(1, destinations[1])
    for _ in range(2):
        assert fetch_into(destinations, "demo", download_snapshot) == destinations[2]
    assert [len(Run(path).records) for path in destinations[1:]] == [2, 1]


def test_snapshot_includes_only_a_fully_staged_front():
    write_atomically(REMOTE / ".front.partial/models/1/model.keras", "new")
    (REMOTE / "link").symlink_to("missing")
    assert ".front.partial/models/1/model.keras" not in read_tree(Path(on_head.create_snapshot("demo")))
    write_atomically(REMOTE / ".front.partial/front.json", "new")
    assert ".front.partial/models/1/model.keras" in read_tree(Path(on_head.create_snapshot("demo")))
