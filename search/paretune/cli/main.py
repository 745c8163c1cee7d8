"""The command line. It imports little until a command runs."""

import gc
import json
import signal
import sys
import time
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import paretune
from paretune.cli.options import (
    Address,
    AllowCode,
    AsJson,
    Columns,
    DayFirst,
    Decimal,
    Delimiter,
    Encoding,
    Gpus,
    Group,
    Header,
    Model,
    OrderBy,
    RunDirectory,
    Seed,
    Sheet,
    SplitOption,
    Targets,
    Test,
    TestData,
    Time,
    Workers,
)
from paretune.cluster.commands import app as cluster_app
from paretune.errors import InputError, RunError
from paretune.formatting import escape_control_characters
from paretune.process import raise_gc_threshold

_START_TIME = time.monotonic()

app = typer.Typer(
    help="Search multi-output Keras models, and keep the Pareto front over their heads.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def run(
    space: Annotated[
        list[str],
        Argument(metavar="SPACE.yaml|TABLE...", help="A space file, or the files of a table with --target."),
    ],
    targets: Targets = None,
    data: Annotated[
        list[str] | None,
        Option(metavar="TABLE", help="Use this file or glob instead of the space's. Repeat it."),
    ] = None,
    test_data: TestData = None,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run directory. [default: results/NAME]")
    ] = None,
    storage: Annotated[
        str | None, Option(metavar="URI", help="Keep a copy of the run directory here, and resume from it.")
    ] = None,
    warm_start: Annotated[
        str | None, Option(metavar="RUN", help="Start from that run's best trials.")
    ] = None,
    trials: Annotated[int | None, Option(help="The total for the run directory.")] = None,
    time: Time = None,
    workers: Workers = None,
    test: Test = None,
    seed: Seed = None,
    sampler: Annotated[str | None, Option(help="tpe, nsga2, nsga3, random or grid.")] = None,
    distill: Annotated[
        bool | None, Option("--distill/--no-distill", help="Distil the ensemble into small models.")
    ] = None,
    group: Group = None,
    order_by: OrderBy = None,
    split: SplitOption = None,
    gpus: Gpus = None,
    workers_per_gpu: Annotated[int | None, Option(help="Workers on each GPU. [default: 1]")] = None,
    trials_per_gpu: Annotated[int | None, Option(hidden=True)] = None,  # refused, with its new name
    log: Annotated[list[str] | None, Option(help="Record the trials in tensorboard or mlflow.")] = None,
    address: Address = None,
    expect_nodes: Annotated[
        int | None, Option(help="Show the nodes that joined against this number.")
    ] = None,
    wait_for_workers: Annotated[
        bool, Option("--wait-for-workers", help="Start once the cluster has grown to --gpus or --workers.")
    ] = False,
    sheet: Sheet = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    header: Header = None,
    columns: Columns = None,
    day_first: DayFirst = None,
) -> None:
    """Run a search, or resume the one in the run directory."""
    options = dict(locals())
    if options.pop("trials_per_gpu") is not None:
        raise InputError("--trials-per-gpu was renamed to --workers-per-gpu.")
    paretune.run(options.pop("space"), start_time=_START_TIME, **options)


@app.command()
def init(
    table: Annotated[list[str], Argument(metavar="TABLE...")],
    targets: Targets = None,
    test: Test = None,
    group: Group = None,
    order_by: OrderBy = None,
    split: SplitOption = None,
    sheet: Sheet = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    header: Header = None,
    columns: Columns = None,
    day_first: DayFirst = None,
) -> None:
    """Print a commented space file for a table."""
    typer.echo(paretune.init(**locals()), nl=False)


@app.command()
def status(run: RunDirectory, as_json: AsJson = False) -> None:
    """Show a run's state, trials and front."""
    from paretune.cli.summary import make_summary, print_summary

    if as_json:
        typer.echo(json.dumps(make_summary(paretune.status(run)), indent=1))
    else:
        print_summary(paretune.status(run))


@app.command()
def report(run: RunDirectory) -> None:
    """Write report.html and results.xlsx again, also during a search."""
    typer.echo(paretune.report(run))


@app.command()
def export(
    run: RunDirectory,
    out: Annotated[Path, Option(metavar="DIR", help="Where model.keras and card.json go.")],
    trial: Annotated[str | None, Option(metavar="N", help="A trial's number, or `ensemble`.")] = None,
    prefer: Annotated[
        list[str] | None, Option(metavar="HEAD[=PRIORITY]", help="A head or a cost to favour.")
    ] = None,
    require: Annotated[list[str] | None, Option(metavar="LIMIT", help="Such as 'Y1.mae<=0.3'.")] = None,
    smallest_within: Annotated[
        str | None, Option(metavar="3%", help="The smallest model with an error this near the best.")
    ] = None,
    format: Annotated[list[str] | None, Option(help="Also write savedmodel, onnx or litert.")] = None,
    allow_code: AllowCode = False,
) -> None:
    """Write one model and its card. By default it is the recommended one."""
    card = paretune.export(**locals())
    typer.echo(f"Exported model {card.name} to {out}.")


@app.command()
def predict(
    model: Model,
    table: Annotated[str, Argument(metavar="TABLE")],
    out: Annotated[Path, Option(metavar="FILE", help="The output file: .csv, .parquet or .xlsx.")],
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="An input column to copy to the output. Repeat it.")
    ] = None,
    interval: Annotated[
        float | None,
        Option(metavar="LEVEL", help="Add HEAD/lower and HEAD/upper with this coverage, as in 0.9."),
    ] = None,
    allow_code: AllowCode = False,
    sheet: Sheet = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    header: Header = None,
    columns: Columns = None,
    day_first: DayFirst = None,
) -> None:
    """Write one row of predictions for each row of a table."""
    paretune.predict(**locals())
    typer.echo(f"Wrote {out}.")


@app.command()
def evaluate(
    model: Model,
    table: Annotated[str, Argument(metavar="TABLE")],
    as_json: AsJson = False,
    allow_code: AllowCode = False,
    sheet: Sheet = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    header: Header = None,
    columns: Columns = None,
    day_first: DayFirst = None,
) -> None:
    """Score a model on new labeled rows, beside its test scores."""
    options = dict(locals())
    result = paretune.evaluate(quiet=options.pop("as_json"), **options)
    if as_json:
        typer.echo(json.dumps(result, indent=1))


@app.command()
def refit(
    run: RunDirectory,
    data: Annotated[list[str], Option(metavar="TABLE", help="A file or glob of the new rows. Repeat it.")],
    out: Annotated[Path, Option(metavar="NEW_RUN", help="The new run directory.")],
    trial: Annotated[
        str | None, Option(metavar="N", help="A trial's number, or `ensemble`. [default: the whole front]")
    ] = None,
    test_data: TestData = None,
    time: Time = None,
    workers: Workers = None,
    test: Test = None,
    seed: Seed = None,
    group: Group = None,
    order_by: OrderBy = None,
    split: SplitOption = None,
    gpus: Gpus = None,
    address: Address = None,
    allow_code: AllowCode = False,
    sheet: Sheet = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    header: Header = None,
    columns: Columns = None,
    day_first: DayFirst = None,
) -> None:
    """Train a run's configurations on new rows, with no search."""
    paretune.refit(**locals(), start_time=_START_TIME)


app.add_typer(cluster_app, name="cluster")


def _format_warning(message: object, *details: Any, **more_details: Any) -> str:
    return f"Warning: {escape_control_characters(message)}\n"


def main() -> None:
    warnings.formatwarning = _format_warning
    raise_gc_threshold()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (InputError, RunError) as error:
        typer.echo("\n".join(map(escape_control_characters, f"Error: {error}".splitlines())), err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # the interpreter's last collections would visit every object of the libraries
