"""Starting a search: `run` and `init`."""

# The annotations name modules that are not imported, so `inspect.signature` must see them as strings.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from paretune.api.launcher import Launcher
from paretune.api.results import RunPath, status
from paretune.arguments import format_command, is_paths, parse_arguments, reject_unknown_keywords, to_list
from paretune.errors import InputError
from paretune.io.filesystems import redact_url
from paretune.user_code import UserCode

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler
    from ray.tune import Callback

    from paretune.config.overrides import TablePaths
    from paretune.data.sources import TableLike
    from paretune.storage.directory import RunPlan, SearchRequest
    from paretune.storage.run import Run

# The arguments of `run` that are no part of the space file.
_LAUNCH_ARGUMENTS = {
    *("space", "out", "warm_start", "storage", "address"),
    *("expect_nodes", "wait_for_workers", "quiet", "start_time"),
}


@reject_unknown_keywords
def run(
    space: TableLike | TablePaths,
    *,
    targets: Sequence[str] | Mapping[str, Any] | None = None,
    data: TableLike | TablePaths | None = None,
    test_data: TableLike | TablePaths | None = None,
    validation_data: TableLike | TablePaths | None = None,
    out: str | Path | None = None,
    warm_start: RunPath | None = None,
    storage: str | Path | None = None,
    sampler: str | BaseSampler | None = None,
    callbacks: Sequence[Callback] = (),
    log: str | Sequence[str] | None = None,
    address: str | None = None,
    expect_nodes: int | None = None,
    wait_for_workers: bool = False,
    quiet: bool = False,
    start_time: float | None = None,
    trials: int | None = None,
    time: float | str | None = None,
    workers: int | None = None,
    gpus: int | None = None,
    workers_per_gpu: int | None = None,
    stack: int | None = None,
    worker_timeout: float | str | None = None,
    seed: int | None = None,
    early_stopping: bool | None = None,
    finals: bool | None = None,
    rows: int | None = None,
    distill: bool | None = None,
    costs: str | Sequence[str] | None = None,
    limits: str | Sequence[str] | None = None,
    front_size: int | None = None,
    test: float | None = None,
    validation: float | None = None,
    folds: int | None = None,
    split: str | None = None,
    group: str | None = None,
    order_by: str | None = None,
    weights: str | None = None,
    test_path: TablePaths | None = None,
    validation_path: TablePaths | None = None,
    sha256: str | None = None,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    columns: str | Sequence[str] | None = None,
    day_first: bool | None = None,
    missing: Sequence[Any] | Mapping[str, Any] | None = None,
    units: Mapping[str, str] | None = None,
    path: str | None = None,
    example: str | None = None,
) -> Run:
    """Runs a search, or resumes the one in `out`.

    A table is a path, a glob, a list of them, a DataFrame or a dict of arrays. Each argument from `trials`
    on replaces the key of that name under `search` or `data`: see docs/space.md and docs/data.md.

    Args:
        space: A space file, the same as a dict, or, with `targets`, a table. In a dict, `model`, `train`
            and a head's `loss` and `objective` can be plain functions.
        targets: The columns to predict, or the section `heads` as a dict.
        data: A table that replaces the space's own.
        test_data: A table of test rows, in place of the fraction `test`.
        validation_data: A table of validation rows, in place of `validation` or `folds`.
        out: The run directory. By default it is results/NAME.
        warm_start: Another run directory, whose best trials are this search's first.
        storage: A URI, such as s3://bucket/name, that keeps a copy of the run directory to resume from.
        sampler: The name of a built-in sampler, or any Optuna sampler.
        callbacks: Ray Tune callbacks, which see one trial for each configuration.
        log: "tensorboard", "mlflow" or both.
        address: The Ray cluster to join, or "auto". By default the search starts its own Ray.
        expect_nodes: The expected node count, shown in the progress.
        wait_for_workers: Whether to wait, outside `time`, until the cluster has grown to `gpus` or `workers`.
        quiet: Whether to print nothing.
        start_time: The reading of `time.monotonic` from which `time` counts. By default it is now.

    Returns:
        The finished run.

    Raises:
        InputError: If an argument, the space or a table is invalid.
        RunError: If the search gave no model.
        KeyboardInterrupt: After Ctrl-C, once the front so far has been exported.
    """
    options = dict(locals())
    for name in _LAUNCH_ARGUMENTS:
        del options[name]
    start_time = monotonic() if start_time is None else start_time
    if isinstance(warm_start, PathLike):  # a `Run` too
        warm_start = Path(warm_start)
    custom_sampler = None if sampler is None or isinstance(sampler, str) else sampler
    arguments = parse_arguments(
        space, options | {"callbacks": None} | ({"sampler": "custom"} if custom_sampler else {})
    )
    config, tables = arguments.config, arguments.tables
    code = UserCode.read(config.code_references, arguments.base_directory, arguments.functions)
    directory = _get_default_directory(space) if out is None else Path(out)
    command = format_command(space, options | {"callbacks": callbacks or None, "warm_start": warm_start})

    def make_request() -> SearchRequest:
        from paretune.data.problem import load_problem
        from paretune.search.resplitting import exclude_previous_non_test_rows
        from paretune.storage.directory import SearchRequest

        problem = None
        if not config.train:
            problem = load_problem(
                config,
                arguments.base_directory,
                tables.get("path"),
                test_table=tables.get("test_path"),
                validation_table=tables.get("validation_path"),
            )
        if problem and warm_start is not None:
            problem = exclude_previous_non_test_rows(problem, Path(warm_start))
        source = None if warm_start is None else Path(redact_url(str(warm_start)))
        settings = {} if source is None else {"warm_start": source.resolve().name}
        return SearchRequest(config, arguments.base_directory, code, command, problem, settings)

    def make_plan(request: SearchRequest, planned_seconds: float) -> RunPlan:
        from paretune.search.default_space import resolve_config
        from paretune.search.warm_start import plan_warm_start
        from paretune.storage.directory import RunPlan

        resolved = resolve_config(config, request.problem, planned_seconds)
        return RunPlan(*resolved) if warm_start is None else plan_warm_start(status(warm_start), *resolved)

    if warm_start is not None and Path(warm_start).resolve() == directory.resolve():
        raise InputError(
            f"--warm-start needs a new run directory, but {directory} is its source. Give --out."
        )
    launcher = Launcher(
        config,
        code,
        start_time,
        address,
        custom_sampler,
        callbacks,
        expect_nodes,
        quiet,
        storage,
        wait_for_workers,
    )
    return launcher.launch(directory, make_request, make_plan)


@reject_unknown_keywords
def init(
    table: TableLike | TablePaths,
    *,
    targets: Sequence[str] | Mapping[str, Any],
    sampler: str | None = None,
    trials: int | None = None,
    time: float | str | None = None,
    workers: int | None = None,
    gpus: int | None = None,
    workers_per_gpu: int | None = None,
    stack: int | None = None,
    worker_timeout: float | str | None = None,
    seed: int | None = None,
    early_stopping: bool | None = None,
    finals: bool | None = None,
    rows: int | None = None,
    distill: bool | None = None,
    costs: str | Sequence[str] | None = None,
    limits: str | Sequence[str] | None = None,
    front_size: int | None = None,
    test: float | None = None,
    validation: float | None = None,
    folds: int | None = None,
    split: str | None = None,
    group: str | None = None,
    order_by: str | None = None,
    weights: str | None = None,
    test_path: TablePaths | None = None,
    validation_path: TablePaths | None = None,
    sha256: str | None = None,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    columns: str | Sequence[str] | None = None,
    day_first: bool | None = None,
    missing: Sequence[Any] | Mapping[str, Any] | None = None,
    units: Mapping[str, str] | None = None,
) -> str:
    """Writes a commented space file for a table, with its ambiguous columns marked.

    Each argument from `sampler` on becomes the key of that name under `search` or `data`.

    Args:
        table: A path, a glob, a list of them, a DataFrame or a dict of arrays.
        targets: The columns to predict, or the section `heads` as a dict.

    Returns:
        The text of the space file.
    """
    options = dict(locals())
    arguments = parse_arguments(options.pop("table"), options)

    from paretune.cli.template import render_space_template

    paths: Any = to_list(table if isinstance(table, list | tuple) else [table]) if is_paths(table) else None
    paths = paths[0] if paths and len(paths) == 1 else paths
    return render_space_template(
        arguments.config, arguments.base_directory, arguments.tables.get("path"), paths
    )


def _get_default_directory(space: Any) -> Path:
    first = (space[0] if isinstance(space, list | tuple) else space) if is_paths(space) else ""
    name = Path(redact_url(str(first))).name.partition(".")[0].translate(dict.fromkeys(map(ord, "*?[]")))
    return Path("results", name or "search")
