"""Training a run's configurations on new rows: `refit`."""

# The annotations name modules that are not imported, so `inspect.signature` must see them as strings.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from paretune.api.launcher import Launcher
from paretune.api.results import RunPath, status
from paretune.arguments import format_command, parse_arguments, reject_unknown_keywords
from paretune.errors import InputError
from paretune.user_code import UserCode

if TYPE_CHECKING:
    from paretune.config.overrides import TablePaths
    from paretune.data.sources import TableLike
    from paretune.storage.directory import SearchRequest
    from paretune.storage.run import Run


@reject_unknown_keywords
def refit(
    run: RunPath,
    *,
    data: TableLike | TablePaths,
    out: str | Path,
    trial: int | str | None = None,
    test_data: TableLike | TablePaths | None = None,
    allow_code: bool = False,
    address: str | None = None,
    quiet: bool = False,
    start_time: float | None = None,
    time: float | str | None = None,
    workers: int | None = None,
    gpus: int | None = None,
    seed: int | None = None,
    test: float | None = None,
    split: str | None = None,
    group: str | None = None,
    order_by: str | None = None,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    columns: str | Sequence[str] | None = None,
    day_first: bool | None = None,
    missing: Sequence[Any] | Mapping[str, Any] | None = None,
    units: Mapping[str, str] | None = None,
) -> Run:
    """Trains the configurations of a run's models on new rows, with no search, into a new run directory.

    The new table is split, validated and tested as in a search, and `run` is only read. Each argument from
    `time` on replaces the key of that name under `search` or `data`: see docs/space.md and docs/data.md.

    Args:
        run: A run directory.
        data: The new table: a path, a glob, a list of them, a DataFrame or a dict of arrays.
        out: The new run directory. An interrupted refit resumes in it.
        trial: A trial's number, or a model's name such as "ensemble". By default, all models of the front.
        test_data: A table of test rows, in place of the fraction `test`.
        allow_code: Whether the Python files that are stored with the run may be executed.
        address: The Ray cluster to join, or "auto". By default the refit starts its own Ray.
        quiet: Whether to print nothing.
        start_time: The reading of `time.monotonic` from which `time` counts. By default it is now.

    Returns:
        The new run.

    Raises:
        InputError: If an argument or the table is invalid, or `run` is that of a `train:` script.
        RunError: If no configuration gave a model.
    """
    options = dict(locals())
    for name in ("run", "out", "trial", "allow_code", "address", "quiet", "start_time"):
        del options[name]
    start_time = monotonic() if start_time is None else start_time

    from paretune.data.problem import TableSources
    from paretune.exporting.export import select_model
    from paretune.search.refit import Refit
    from paretune.storage.directory import SearchRequest

    previous = status(run)
    _require_refittable(previous, Path(out), allow_code)
    plan = Refit.from_run(previous, None if trial is None else select_model(previous, trial, (), ()))
    arguments = parse_arguments(plan.make_document(options), options | {"trials": plan.count_trials()})
    config, tables, base_directory = arguments.config, arguments.tables, previous.directory
    code = UserCode.read(config.code_references, base_directory)
    command_options = options | {"trial": trial, "allow_code": allow_code or None, "out": Path(out)}
    command = format_command(run if isinstance(run, str) else Path(run), command_options, "refit")

    def make_request() -> SearchRequest:
        sources = TableSources.locate(
            config.data, base_directory, tables.get("path"), tables.get("test_path")
        )
        problem = plan.make_problem(config, sources)
        return SearchRequest(config, base_directory, code, command, problem, {"refit": plan.description})

    launcher = Launcher(config, code, start_time, address, quiet=quiet)
    return launcher.launch(Path(out), make_request, lambda request, _: plan.make_plan(request.problem))


def _require_refittable(run: Run, output_directory: Path, allow_code: bool) -> None:
    if run.config.train:
        raise InputError(
            f"{run.directory} searched a `train:` script, which loads its own data, so there is no table to replace."
            " Point the script at the new data, and use `paretune run --warm-start`."
        )
    if output_directory.resolve().is_relative_to(run.directory.resolve()):
        raise InputError(
            f"--out {output_directory} must lie outside {run.directory}, which a refit does not change."
        )
    if run.config.code_references and not allow_code:
        raise InputError(
            f"A refit runs the Python files in {run.directory / 'code'}. If you trust them, pass --allow-code."
        )
