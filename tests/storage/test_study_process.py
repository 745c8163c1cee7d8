"""Trials whose commits are deferred to the writer process."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import datetime

import optuna
import pandas as pd
import psutil
import pytest
from running import run_in_process, wait_until
from simulation import SimulatedRunner, make_document

from paretune.errors import RunError, translate_disk_errors
from paretune.storage.run import Run
from paretune.storage.trial_store import TrialStore, load_checkpoint


@pytest.fixture
def store(tmp_path, monkeypatch):
    run = run_in_process(make_document(), tmp_path, SimulatedRunner, trials=1)
    monkeypatch.setattr("paretune.storage.study._PROCESS_START_SECONDS", 0)
    with closing(TrialStore(run)) as store:
        yield store


def add_trials(store, count):
    """Each is better than all before it, so it displaces a checkpoint."""
    first, checkpoint = store.trials[0], load_checkpoint(store.run, store.trials[-1])
    for number in range(len(store.trials), len(store.trials) + count):
        scores = {key: value / (number + 1) for key, value in first.validation.items()}
        store.add(first.model_copy(update={"number": number, "validation": scores}), checkpoint)


def find_writer():
    def find_processes():
        children = [child for child in psutil.Process().children() if child.status() != "zombie"]
        return [child for child in children if "study_process" in " ".join(child.cmdline())]

    return wait_until(find_processes)[0]


def test_nothing_is_reported_or_deleted_before_its_commit(store, tmp_path):
    with store.defer_commits():
        with closing(sqlite3.connect(tmp_path / "study.db")) as database:
            database.execute("BEGIN IMMEDIATE")  # blocks the writer
            add_trials(store, 20)
            assert store.get_committed() == (1, [])
            assert len(pd.read_csv(tmp_path / "trials.csv")) == 1
            assert (tmp_path / "weights/0.npz").exists()
        wait_until(lambda: store.get_committed() == (21, store.front))
        add_trials(store, 5)

    assert Run(tmp_path).records == store.trials
    assert pd.read_csv(tmp_path / "trials.csv").trial.tolist() == list(range(26))
    assert {int(path.stem) for path in tmp_path.glob("weights/*")} == {t.number for t in store.top_trials}
    trials = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/study.db").trials
    assert [(trial.number, trial.params["trunk_width"]) for trial in trials] == [
        (record.number, record.params["trunk_width"]) for record in store.trials
    ]


def test_commits_are_awaited_inside_a_callers_interrupt_handler(store, tmp_path):
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        with store.defer_commits():
            add_trials(store, 2)
    assert Run(tmp_path).records == store.trials


def test_writer_imports_from_the_drivers_sys_path(store, tmp_path, monkeypatch):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/optuna.py").write_text("raise SystemExit(7)")
    monkeypatch.syspath_prepend(tmp_path / "library")
    with pytest.raises(sqlite3.OperationalError, match="status 7"), store.defer_commits():
        add_trials(store, 1)


def test_failed_commit_raises_its_cause_and_leaves_no_gap(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "study.db")) as database:
        database.execute(
            "CREATE TRIGGER fail BEFORE INSERT ON trials WHEN (SELECT count(*) FROM trials) = 3"
            " BEGIN SELECT abs(-9223372036854775808); END"
        )
    with pytest.raises(RunError, match="overflow"), translate_disk_errors(tmp_path), store.defer_commits():
        add_trials(store, 5)
    records = Run(tmp_path).records
    assert records == store.trials[: len(records)]


def test_killed_writer_is_an_error(store, tmp_path):
    def add_and_kill():
        with translate_disk_errors(tmp_path), store.defer_commits():
            add_trials(store, 2)
            os.kill(find_writer().pid, signal.SIGKILL)
            add_trials(store, 2)

    with pytest.raises(RunError, match="writer exited with status -9"):
        add_and_kill()
    assert len(pd.read_csv(tmp_path / "trials.csv")) <= len(Run(tmp_path).records)


def test_times_are_local_as_optuna_writes_them(store, tmp_path, monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "UTC-9")
            time.tzset()
            start = datetime.now()
            with store.defer_commits():
                add_trials(store, 1)
            trial = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/study.db").trials[-1]
            assert start <= trial.datetime_complete <= datetime.now()
    finally:
        time.tzset()


def test_writer_exits_with_a_killed_driver_and_keeps_the_reported_trials(store, tmp_path):
    script = f"""
import os, signal, psutil
from pathlib import Path
from paretune.storage import run, study, trial_store

study._PROCESS_START_SECONDS = 0
store = trial_store.TrialStore(run.Run(Path({str(tmp_path)!r})))
with store.defer_commits():
    while (count := store.get_committed()[0]) < 5:
        store.add(store.trials[0].model_copy(update={{"number": len(store.trials)}}), None)
    print(count, psutil.Process().children()[0].pid, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""
    # The writer shares the driver's stdout, so `run` returns only once both have exited.
    driver = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, timeout=60, check=False)
    reported_count, writer_pid = map(int, driver.stdout.split())
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: psutil.Process(writer_pid).status() == "zombie")
    numbers = [record.number for record in Run(tmp_path).records]
    assert numbers == list(range(len(numbers)))
    assert len(numbers) >= reported_count >= 5
