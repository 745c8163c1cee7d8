"""Moving a downloaded run directory to its destination without losing a local file or trial."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from paretune.cluster.remote_directory import list_files
from paretune.errors import InputError
from paretune.io.files import write_atomically
from paretune.storage.front import commit_staged_front
from paretune.storage.lock import lock_directory
from paretune.storage.run import Run
from paretune.storage.trial_store import write_trials

MANIFEST = ".fetched.json"  # the search's name, and the files that its fetches wrote


class _DestinationError(InputError):
    """The destination holds something else."""


def read_fetch_manifest(out: Path, name: str) -> list[str]:
    """Return the files that previous fetches of this search wrote to `out`, which must otherwise be empty."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return []
    try:
        manifest = json.loads((out / MANIFEST).read_bytes())
        if manifest["name"] == name:
            return list(manifest["files"])
    except OSError, ValueError, LookupError, TypeError:
        pass
    raise _DestinationError(
        f"{out} exists and is not a fetch of {name}. Choose another directory with --out."
    )


def fetch_into(destinations: Iterable[Path], name: str, download: Callable[[Path], None]) -> Path:
    """Call `download` with a new directory, and move that to the first destination that accepts it.

    The destinations have one parent.
    """
    iterator = iter(destinations)
    out = next(iterator)
    try:
        out.resolve().parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.resolve().parent, prefix=f".{name}.") as directory:
            download(Path(directory, "run"))
            run = complete_snapshot(Path(directory, "run"))
            while True:
                try:
                    _commit_download(run, out.resolve(), name)
                    return out
                except _DestinationError:
                    if (alternative := next(iterator, None)) is None:
                        raise
                    out = alternative
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from None


def _commit_download(run: Run, out: Path, name: str) -> None:
    """Move `run` to `out`, or update a previous fetch and keep the files that the user added."""
    previous = read_fetch_manifest(out, name)
    files = [file for file in list_files(run.directory) if file != MANIFEST]
    write_atomically(run.directory / MANIFEST, json.dumps({"name": name, "files": files}))
    if not previous:
        run.directory.replace(out)
        return
    with lock_directory(out):
        if not has_all_trials(run, Run(out)):
            raise _DestinationError(
                f"{out} holds trials that the cluster's {name} does not: it is another run, or it was"
                " resumed locally. Choose another directory with --out."
            )
        move_files(run.directory, out, [*files, MANIFEST])
        remove_files(out, set(previous).difference(files))


def complete_snapshot(directory: Path) -> Run:
    """Finish the front that was being saved, and write the trials.csv that a snapshot lacks."""
    commit_staged_front(directory)
    run = Run(directory)
    if run.records:
        write_trials(run, run.records)
    return run


def has_all_trials(run: Run, other: Run) -> bool:
    """Whether every trial of `other` is in `run`."""
    trials = {trial.number: trial for trial in run.records}
    return all(trials.get(trial.number) == trial for trial in other.records)


def move_files(source: Path, destination: Path, files: Iterable[str]) -> None:
    for file in files:
        (destination / file).parent.mkdir(parents=True, exist_ok=True)
        (source / file).replace(destination / file)


def remove_files(directory: Path, files: Iterable[str]) -> None:
    """Remove those of `files` that are in `directory`, and the subdirectories that this leaves empty."""
    for file in set(files).intersection(list_files(directory)):
        (directory / file).unlink()
        for parent in Path(file).parents[:-1]:
            if not any((directory / parent).iterdir()):
                (directory / parent).rmdir()
