"""The functions behind `paretune cluster`. They import lazily, to keep `--help` fast."""

# The annotations name modules that are not imported, so `inspect.signature` must see them as strings.
from __future__ import annotations

import itertools
import re
import shlex
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from paretune.errors import InputError, RunError, suggest_spelling

if TYPE_CHECKING:
    from ray.job_submission import JobDetails

    from paretune.cluster.config import Cluster
    from paretune.cluster.connection import Connection
    from paretune.config.overrides import TablePaths

_RESERVED_OPTIONS = ("--out", "--address", "--data", "--test-data", "--storage", "--warm-start")


class SearchSummary(NamedTuple):
    name: str
    state: str  # starting, running, finished, stopped or failed
    trials: int


def submit(
    cluster_file: str | Path,
    space_file: str | Path,
    *,
    name: str | None = None,
    wait: bool = False,
    out: str | Path | None = None,
    storage: str | None = None,
    data: TablePaths | None = None,
    test_data: TablePaths | None = None,
    warm_start: str | PathLike[str] | None = None,
    options: Sequence[str] = (),
) -> str:
    """Start a search on the head, or resume the one of that name, and return its name.

    Args:
        cluster_file: The file that `ray up` was given.
        space_file: Sent to the head with the tables and Python files that it references.
        name: The search's name on the head. By default it is the space file's stem.
        wait: Whether to print the search's output until it ends, fetch it, and raise unless it finished.
        out: Where `wait` fetches to. By default it is results/NAME, or NAME-2 if that holds another run.
        storage: The URI of the run directory's copy. By default it is NAME under the cluster file's
            provider.paretune_storage, if that is set.
        data: Files or glob patterns that replace the space file's table.
        test_data: Files or glob patterns that replace its `data.test_path`.
        warm_start: A run directory or a storage URI, whose trials are sent for `run --warm-start`.
        options: Further command-line options of `paretune run`.
    """
    from tempfile import TemporaryDirectory

    from paretune.cluster.config import get_default_storage
    from paretune.cluster.download import read_fetch_manifest
    from paretune.cluster.jobs import is_rejected, open_job_client, raise_if_unfinished
    from paretune.cluster.on_head import INPUTS
    from paretune.cluster.upload import stage_inputs, stage_warm_start

    name = _validate_name(re.sub(r"[^\w.-]+", "-", Path(space_file).stem) if name is None else name)
    _validate_options(options)
    if out is not None:
        if not wait:
            raise InputError("--out is where --wait fetches the results to, so it needs --wait.")
        read_fetch_manifest(Path(out), name)
    with TemporaryDirectory() as directory:
        space = stage_inputs(Path(space_file), Path(directory), data=data, test_data=test_data)
        options = [*options, *_make_storage_options(storage or get_default_storage(cluster_file, name))]
        if warm_start is not None:
            options += ["--warm-start", str(INPUTS / name / stage_warm_start(warm_start, Path(directory)))]
        with _connect(cluster_file) as head, open_job_client(head) as jobs:
            if (previous := jobs.get_latest().get(name)) and not previous.status.is_terminal():
                raise InputError(f"The search {name} is running. Stop it first, or choose another --name.")
            head.call("make_directories")
            head.upload(Path(directory), str(INPUTS / name))
            job = jobs.start(name, _make_entrypoint(name, space, head.cluster, options))
            if wait:
                jobs.follow(job)
                job = jobs.wait(job)
                if not is_rejected(job) and name in head.call("summarize_runs"):
                    _fetch_after_wait(head, name, out)
                raise_if_unfinished(job, name)
    return name


def searches(cluster_file: str | Path) -> list[SearchSummary]:
    """Every search that the head holds, also those from before Ray last started."""
    from paretune.cluster.jobs import open_job_client

    with _connect(cluster_file) as head, open_job_client(head) as jobs:
        latest, stored = jobs.get_latest(), head.call("summarize_runs")
    summaries = dict.fromkeys(latest, (0, False)) | stored
    return [
        SearchSummary(name, _get_state(latest.get(name), is_finished), trials)
        for name, (trials, is_finished) in sorted(summaries.items())
    ]


def logs(cluster_file: str | Path, name: str, follow: bool = False) -> str:
    """Return the output of a search's last submission. With `follow`, also print it until the search ends."""
    from paretune.cluster.jobs import open_job_client

    with _connect(cluster_file) as head, open_job_client(head) as jobs:
        if job := jobs.get_latest().get(name):
            return jobs.follow(job) if follow else jobs.get_logs(job)
        _require_known(name, [*jobs.get_latest(), *head.call("summarize_runs")])
    raise InputError(f"The output of {name} was lost when Ray restarted. Its results can still be fetched.")


def stop(cluster_file: str | Path, name: str) -> bool:
    """Interrupt a search, and wait while it exports its front. Return whether it was running."""
    from paretune.cluster.jobs import open_job_client

    with _connect(cluster_file) as head, open_job_client(head) as jobs:
        job = jobs.get_latest().get(name)
        if job and not job.status.is_terminal():
            jobs.stop(job)
            return True
        _require_known(name, [*jobs.get_latest(), *head.call("summarize_runs")])
    return False


def fetch(cluster_file: str | Path, name: str, out: str | Path | None = None) -> Path:
    """Copy a search's run directory as it is now to `out`, by default results/NAME, and return that path.

    Where the head is down or lacks the search, the source is the cluster file's storage, if it has one.
    """
    from paretune.cluster.download import fetch_into, read_fetch_manifest

    _validate_name(name)
    out = Path("results", name) if out is None else Path(out)
    read_fetch_manifest(out, name)
    return fetch_into([out], name, lambda directory: _download_run_directory(cluster_file, name, directory))


def _download_run_directory(cluster_file: str | Path, name: str, directory: Path) -> None:
    from paretune.cluster.config import get_default_storage
    from paretune.cluster.storage import download_run
    from paretune.io.filesystems import redact_url

    storage = get_default_storage(cluster_file, name)
    with ExitStack() as stack:
        try:
            head = stack.enter_context(_connect(cluster_file))
            _require_known(name, list(head.call("summarize_runs")), "results of a search")
        except (InputError, RunError) as error:
            if not storage:
                raise
            warnings.warn(f"{error}\nFetching {redact_url(storage)} instead.", stacklevel=1)
            download_run(storage, directory)
        else:
            head.download_run(name, directory)


def _fetch_after_wait(head: Connection, name: str, out: str | Path | None) -> None:
    """The default directory may hold a local run of the same name, so it has numbered alternatives."""
    import typer

    from paretune.cluster.download import fetch_into

    defaults = (Path("results", f"{name}-{index}" if index > 1 else name) for index in itertools.count(1))
    destinations = defaults if out is None else [Path(out)]
    path = fetch_into(destinations, name, lambda directory: head.download_run(name, directory))
    typer.echo(f"Fetched {name} to {path}.")


def _connect(cluster_file: str | Path) -> AbstractContextManager[Connection]:
    from paretune.cluster.config import load_cluster
    from paretune.cluster.connection import connect

    return connect(load_cluster(cluster_file))


def _make_entrypoint(name: str, space: Path, cluster: Cluster, options: Sequence[str]) -> str:
    from paretune.cluster.on_head import INPUTS, RESULTS

    run = ["paretune", "run", str(INPUTS / name / space), "--address", "auto", "--out", str(RESULTS / name)]
    run += ["--expect-nodes", str(cluster.expected_nodes), *["--wait-for-workers"] * cluster.is_cloud]
    return f"cd && exec {shlex.join([*run, *options])}"


def _make_storage_options(storage: str | None) -> list[str]:
    from paretune.io.filesystems import find_secrets, redact_url

    if storage is None:
        return []
    if find_secrets(storage):
        raise InputError(
            f"The URI of {redact_url(storage)} has a password or an option that may be a credential, and Ray"
            " logs a job's command. Give the head its credentials through its role, profile or environment."
        )
    return ["--storage", storage]


def _get_state(job: JobDetails | None, is_finished: bool) -> str:
    if job is None:
        return "finished" if is_finished else "stopped"
    return {"PENDING": "starting", "SUCCEEDED": "finished"}.get(job.status.value, job.status.value.lower())


def _validate_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise InputError(
            f"{name!r} cannot name a search. Give a --name of up to 64 ASCII letters, digits, '_', '.'"
            " and '-' that does not start with '.' or '-'."
        )
    return name


def _validate_options(options: Sequence[str]) -> None:
    for option in options:
        if (flag := option.partition("=")[0]) in _RESERVED_OPTIONS:
            raise InputError(f"{flag} cannot be forwarded to the cluster's search, because submit sets it.")


def _require_known(name: str, known: Sequence[str], noun: str = "search") -> None:
    if name not in known:
        raise InputError(f"The cluster has no {noun} named {name!r}.{suggest_spelling(name, known)}")
