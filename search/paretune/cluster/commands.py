"""`paretune cluster`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from paretune import cluster

app = typer.Typer(help="Run searches on a cluster that `ray up` started.", no_args_is_help=True)

ClusterFile = Annotated[
    Path, typer.Argument(metavar="CLUSTER.yaml", help="The file that `ray up` was given.")
]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The search's name.")]


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def submit(
    context: typer.Context,
    cluster_file: ClusterFile,
    space_file: Annotated[Path, typer.Argument(metavar="SPACE.yaml", help="The space file.")],
    name: Annotated[str | None, typer.Option(help="By default, the space file's name.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show the output until the end, then fetch.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Where --wait fetches to. By default, results/NAME.")
    ] = None,
    storage: Annotated[
        str | None, typer.Option(metavar="URI", help="Keep a copy of the run directory here.")
    ] = None,
    data: Annotated[list[str] | None, typer.Option(metavar="TABLE", help="Send this table instead.")] = None,
    test_data: Annotated[
        list[str] | None, typer.Option(metavar="TABLE", help="Send this table as the test rows.")
    ] = None,
    warm_start: Annotated[
        str | None, typer.Option(metavar="RUN", help="Send this run's trials, and start from its best.")
    ] = None,
) -> None:
    """Start a search, or resume the one of that name. Options of `run` go after the two files."""
    _validate_run_options(context, [str(space_file), *context.args])
    try:
        name = cluster.submit(
            cluster_file,
            space_file,
            name=name,
            wait=wait,
            out=out,
            storage=storage,
            data=data,
            test_data=test_data,
            warm_start=warm_start,
            options=context.args,
        )
    except KeyboardInterrupt:
        typer.echo("A search that has started continues until `paretune cluster stop`.", err=True)
        raise
    target = shlex.join([str(cluster_file), name])
    if not wait:
        typer.echo(f"Submitted {name}.\nFollow it:  paretune cluster logs {target} --follow")
        typer.echo(f"Fetch it:   paretune cluster fetch {target}")


@app.command("list")
def list_searches(cluster_file: ClusterFile) -> None:
    """Show each search's state and number of trials."""
    searches = cluster.searches(cluster_file)
    rows = [cluster.SearchSummary._fields, *searches]
    width = max(len(row[0]) for row in rows)
    table = "\n".join(f"{name:<{width}}  {state:<8}  {trials:>6}" for name, state, trials in rows)
    typer.echo(table if searches else "The cluster has no searches.")


@app.command()
def logs(
    cluster_file: ClusterFile,
    name: Name,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the search ends.")
    ] = False,
) -> None:
    """Print a search's output."""
    output = cluster.logs(cluster_file, name, follow)
    if not follow:
        typer.echo(output, nl=False)


@app.command()
def stop(cluster_file: ClusterFile, name: Name) -> None:
    """Interrupt a search. It keeps its trials, and exports the front so far unless a finished one exists."""
    was_running = cluster.stop(cluster_file, name)
    typer.echo(f"Stopped {name}. Submit it again to resume." if was_running else f"{name} was not running.")


@app.command()
def fetch(
    cluster_file: ClusterFile,
    name: Name,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="By default, results/NAME.")] = None,
) -> None:
    """Copy a search's run directory here, also while it runs."""
    typer.echo(f"Fetched {name} to {cluster.fetch(cluster_file, name, out)}.")


def _validate_run_options(context: typer.Context, arguments: list[str]) -> None:
    """Reject an invalid option locally, rather than in the job's logs."""
    root = context.find_root()
    group: Any = root.command
    if run := group.get_command(root, "run"):
        run.make_context("run", arguments, parent=root)
