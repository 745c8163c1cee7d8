"""`--storage`: keeping a copy of a run directory current, resuming from it, and opening it."""

import hashlib
import re
import shutil
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from os import PathLike, fspath
from pathlib import Path

import platformdirs
from filelock import FileLock

from paretune.cluster.download import complete_snapshot, has_all_trials, move_files, remove_files
from paretune.cluster.on_head import copy_run
from paretune.cluster.remote_directory import RemoteDirectory, list_files
from paretune.errors import InputError, RunError
from paretune.io.download import get_file_name
from paretune.io.filesystems import FileSystemError, redact_url, translate_filesystem_errors
from paretune.storage.front import MODEL_FILES, STAGING_NAME
from paretune.storage.lock import LOCK_NAME, lock_directory
from paretune.storage.run import Run

_SCRATCH_NAME = ".storage.partial"  # in the run directory, so that files can be linked and renamed
_MODEL_FILE = re.compile(rf"models/(\d+|ensemble)/({'|'.join(MODEL_FILES)})")
_UPLOAD_INTERVAL_SECONDS = 10.0
_MAX_UPLOAD_TIME_FRACTION = 0.1
_MISSED_UPLOAD_COUNT = 4  # after which a reader takes the search for interrupted


class StoredRun(Run):
    """A download of the copy at a URI."""

    running_until = 0.0

    @property
    def is_running(self) -> bool:
        return time.time() < self.running_until


def open_stored_run(uri: str) -> StoredRun:
    """Bring this machine's cache of the copy at `uri` up to date, and open it."""
    cache = platformdirs.user_cache_path("paretune") / "runs"
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    location = redact_url(uri).rstrip("/")
    parent = cache / hashlib.sha256(location.encode()).hexdigest()[:16]
    directory = parent / get_file_name(location)
    with FileLock(parent.with_suffix(".lock")):
        manifest = download_run(uri, directory).manifest
        remove_files(directory, set(list_files(directory)) - manifest.digests.keys())
    run = StoredRun(directory)
    run.running_until = manifest.running_until
    return run


def download_run(uri: str, directory: Path) -> RemoteDirectory:
    with _translate_read_errors(uri):
        remote = RemoteDirectory(uri)
        if not remote.download(directory):
            raise FileNotFoundError("it holds no run that --storage wrote")
    return remote


@contextmanager
def keep_in_storage(
    storage: str | PathLike[str] | None, directory: Path, open_run: AbstractContextManager[Run]
) -> Iterator[Run]:
    """Restore `directory` from `storage` if that is ahead, enter `open_run`, and upload until the exit.

    Raises:
        InputError: If `storage` is unusable or holds something else. It is then left as it is.
        RunError: If the last upload fails.
    """
    with ExitStack() as stack:
        if storage is None:
            yield stack.enter_context(open_run)
            return
        uri = fspath(storage)
        with _translate_read_errors(uri):
            if not uri:
                raise ValueError("expected a URI or a path")
            remote = RemoteDirectory(uri)
        _require_separate(remote, directory)
        run = _restore_and_open(remote, uri, directory, open_run, stack)
        stack.enter_context(_Uploader(remote, uri, directory).upload_periodically())
        yield run


def _require_separate(remote: RemoteDirectory, directory: Path) -> None:
    path, resolved = remote.local_path, directory.resolve()
    if path and (path.is_relative_to(resolved) or resolved.is_relative_to(path)):
        raise InputError(f"--storage {path} overlaps the run directory {directory}. Choose another.")


def _restore_and_open(
    remote: RemoteDirectory,
    uri: str,
    directory: Path,
    open_run: AbstractContextManager[Run],
    stack: ExitStack,
) -> Run:
    has_run = (directory / "run.json").exists()
    if has_run:
        Run(directory)  # refuses another program's run.json before anything is written
    elif directory.is_file() or (any(directory.glob("*")) and not (directory / LOCK_NAME).exists()):
        return stack.enter_context(open_run)  # which refuses it
    directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory), _create_scratch_directory(directory) as download:
        with _translate_read_errors(uri):
            has_copy = remote.download(download, cache=directory)
            if not has_copy and (names := remote.list_unmanaged_names()):
                raise FileExistsError(f"it holds {names[0]}, which --storage did not write")
        if has_copy:
            stored = Run(download)
            has_trials = bool(stored.records)
            is_same_run = has_run and _require_same_run(Run(directory), stored, uri)
            if not has_run or _get_progress(stored) > _get_progress(Run(directory)):
                _restore_files(download, directory)
    if not has_copy or is_same_run:
        return stack.enter_context(open_run)
    try:
        run = stack.enter_context(open_run)
        # A run without trials starts again unchecked, but another machine may be working on its first.
        if not has_trials and _get_settings(run) != _get_settings(stored):
            raise InputError("Its settings or its table differ.")
    except InputError as error:
        if not has_run:
            remove_files(directory, remote.manifest.digests)
        cause = str(error).removesuffix(" Choose another directory with --out.")
        raise InputError(
            f"{redact_url(uri)} holds another run, so choose another --storage. {cause}"
        ) from None
    return run


def _require_same_run(local: Run, stored: Run, uri: str) -> bool:
    """Return whether `local` is where `stored` came from or the reverse, and not merely without trials."""
    is_related = local.info == stored.info or bool(local.records and stored.records)
    if local.records and not (
        is_related and (has_all_trials(local, stored) or has_all_trials(stored, local))
    ):
        raise InputError(
            f"{redact_url(uri)} holds another run than {local.directory}, or both were resumed separately."
            " Choose another --storage, or resume the stored run with another --out."
        )
    return is_related


def _get_settings(run: Run) -> tuple[object, ...]:
    return run.info.user_config, run.info.fingerprints, run.info.table, run.info.row_counts


def _get_progress(run: Run) -> tuple[int, bool]:
    return len(run.records), run.is_finished


def _restore_files(download: Path, directory: Path) -> None:
    """A kill leaves no run.json, so the next start restores the directory again."""
    files = sorted(list_files(download), key=lambda file: file == "run.json")
    for name in ("run.json", "study.db-journal", "front.json", "front.csv"):
        (directory / name).unlink(missing_ok=True)
    shutil.rmtree(directory / STAGING_NAME, ignore_errors=True)
    remove_files(directory, (f for f in list_files(directory) if _MODEL_FILE.fullmatch(f)))
    move_files(download, directory, files)


class _Uploader:
    def __init__(self, remote: RemoteDirectory, uri: str, directory: Path) -> None:
        self._remote, self._uri, self._directory = remote, uri, directory
        self._interval = _UPLOAD_INTERVAL_SECONDS
        self._stop_event = threading.Event()

    @contextmanager
    def upload_periodically(self) -> Iterator[None]:
        if failure := self._upload():
            raise InputError(failure)
        thread = threading.Thread(target=self._upload_until_stopped, daemon=True)
        thread.start()
        try:
            yield
        except BaseException:
            if failure := self._stop(thread):
                warnings.warn(failure, stacklevel=1)
            raise
        if failure := self._stop(thread):
            raise RunError(
                f"{failure} The results are in {self._directory}. Repeat the command to upload them."
            )

    def _stop(self, thread: threading.Thread) -> str | None:
        self._stop_event.set()
        thread.join()
        return self._upload()

    def _upload_until_stopped(self) -> None:
        while not self._stop_event.wait(self._interval):
            start_time = time.monotonic()
            if failure := self._upload():
                warnings.warn(f"{failure} The search continues, and the upload is retried.", stacklevel=1)
            else:
                seconds = time.monotonic() - start_time
                self._interval = max(_UPLOAD_INTERVAL_SECONDS, seconds / _MAX_UPLOAD_TIME_FRACTION)

    def _upload(self) -> str | None:
        """Return the error message if the upload fails."""
        running_until = (
            0 if self._stop_event.is_set() else time.time() + _MISSED_UPLOAD_COUNT * self._interval
        )
        try:
            with translate_filesystem_errors(self._uri), _create_scratch_directory(self._directory) as copy:
                copy_run(self._directory, copy)
                complete_snapshot(copy)
                self._remote.upload(copy, running_until)
        except FileSystemError as error:
            return f"Cannot upload to {redact_url(self._uri)}: {error}."
        return None


@contextmanager
def _create_scratch_directory(directory: Path) -> Iterator[Path]:
    path = directory / _SCRATCH_NAME
    shutil.rmtree(path, ignore_errors=True)  # of a killed process
    path.mkdir()
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _translate_read_errors(uri: str) -> Iterator[None]:
    try:
        with translate_filesystem_errors(uri):
            yield
    except FileSystemError as error:
        raise InputError(f"Cannot use the storage {redact_url(uri)!r}: {error}.") from None
