"""The head's persistent directories. This file is piped to a Python on the head: standard library only."""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

ROOT = Path("paretune")  # in the login's home, where ssh starts
INPUTS = ROOT / "inputs"
RESULTS = ROOT / "results"
SNAPSHOTS = ROOT / "snapshots"
_MUTABLE_FILES = ("study.db", "mlflow.db", "trials.csv", ".paretune.lock", ".fetched.json")
_TEMPORARY_SUFFIXES = (".partial", ".partial-journal", ".db-journal", ".db-wal", ".db-shm")
_FRONT_STAGING = ".front.partial"


def make_directories() -> None:
    ROOT.mkdir(mode=0o700, exist_ok=True)
    INPUTS.mkdir(exist_ok=True)


def summarize_runs() -> dict[str, tuple[int, bool]]:
    """For each run directory by name, its number of trials and whether its search is finished."""
    return {path.parent.name: _summarize_run(path.parent) for path in RESULTS.glob("*/run.json")}


def create_snapshot(name: str) -> str:
    """Return the path of a new copy of a search's run directory."""
    SNAPSHOTS.mkdir(exist_ok=True)
    copy = SNAPSHOTS / Path(tempfile.mkdtemp(dir=SNAPSHOTS)).name
    copy_run(RESULTS / name, copy)
    return str(copy)


def copy_run(run: Path, copy: Path) -> None:
    """Fill the empty directory `copy` with `run` as it is at one instant, without trials.csv."""
    # The search cannot record a trial meanwhile, so it deletes no weights that this study needs.
    with _lock_study(run / "study.db") as (study, _):
        while not _link_files(run, copy):
            shutil.rmtree(copy)
            copy.mkdir()
        if study:
            _back_up_database(study, copy / "study.db")
        else:  # a reader recovers the trials of a damaged study from trials.csv
            for file in ("study.db", "trials.csv"):
                with suppress(FileNotFoundError):
                    shutil.copy(run / file, copy)
    if (run / "mlflow.db").exists():
        with closing(sqlite3.connect(run / "mlflow.db", timeout=60)) as store:
            _back_up_database(store, copy / "mlflow.db")


def delete_snapshot(copy: str) -> None:
    shutil.rmtree(SNAPSHOTS / Path(copy).name)


def _back_up_database(database: sqlite3.Connection, path: Path) -> None:
    with closing(sqlite3.connect(path)) as backup:
        database.backup(backup)


def _summarize_run(run: Path) -> tuple[int, bool]:
    front = {}
    with _lock_study(run / "study.db") as (_, trial_count), suppress(FileNotFoundError, ValueError):
        front = json.loads((run / "front.json").read_bytes())
    return trial_count, front.get("is_final", False) and front["trial_count"] == trial_count


@contextmanager
def _lock_study(path: Path) -> Iterator[tuple[sqlite3.Connection | None, int]]:
    """Yield the study and its number of trials under a read lock, which blocks its writer.

    The study is None if the file is missing or damaged.
    """
    if not path.exists():
        yield None, 0
        return
    with closing(sqlite3.connect(path, timeout=60)) as study:
        study.execute("BEGIN")
        # Only a recorded trial has this attribute. The trials table also has rows that are reserved.
        query = "SELECT COUNT(*) FROM trial_user_attributes WHERE key = 'paretune'"
        try:
            result = study, study.execute(query).fetchone()[0]
        except sqlite3.DatabaseError as error:
            if "locked" in str(error):
                raise
            result = None
        yield result or (None, 0)


def _link_files(run: Path, copy: Path) -> bool:
    """Hard-link the files that are only replaced atomically. Return False if any was replaced meanwhile."""
    try:
        before = _get_inodes(run)
        for name in before:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(run / name, copy / name)
            except OSError:  # the file system has no hard links
                shutil.copy2(run / name, copy / name)
        return _get_inodes(run) == before
    except FileNotFoundError:
        return False


def _get_inodes(run: Path) -> dict[Path, int]:
    # Once a front is fully staged, its files are being moved, and the copy needs the remaining ones.
    staging = _FRONT_STAGING if (run / _FRONT_STAGING / "front.json").exists() else None
    inodes = {}
    for directory, subdirectories, files in os.walk(run):
        subdirectories[:] = [
            name for name in subdirectories if name == staging or not name.endswith(".partial")
        ]
        for path in (Path(directory, name) for name in files if name not in _MUTABLE_FILES):
            if not (path.name.endswith(_TEMPORARY_SUFFIXES) or path.is_symlink()):
                inodes[path.relative_to(run)] = path.stat().st_ino
    return inodes


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
