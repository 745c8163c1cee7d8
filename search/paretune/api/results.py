"""Reading a run directory: `status`, `report` and `export`."""

# The annotations name modules that are not imported, so `inspect.signature` must see them as strings.
from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from paretune.arguments import to_list
from paretune.errors import InputError, translate_disk_errors

if TYPE_CHECKING:
    from paretune.storage.records import ModelCard
    from paretune.storage.run import Run

RunPath = str | PathLike[str]  # a `Run` is one too


def status(run: RunPath) -> Run:
    """Opens a run directory for reading, which is safe while a search writes it.

    Args:
        run: A run directory, or the URI of its copy in storage.

    Returns:
        The run as it is now, with the DataFrames `trials` and `front`.
    """
    from paretune.config.data import is_url
    from paretune.storage.run import Run

    if isinstance(run, str) and is_url(run):
        from paretune.cluster.storage import open_stored_run

        return open_stored_run(run)
    return Run(run)


def report(run: RunPath) -> Path:
    """Writes report.html and results.xlsx again, also during a search.

    Args:
        run: A run directory, or the URI of its copy in storage.

    Returns:
        The path of report.html.
    """
    from paretune.reporting import write_report

    stored = status(run)
    with translate_disk_errors(stored.directory):
        return write_report(stored, is_live=stored.is_running)


def export(
    run: RunPath,
    *,
    out: str | Path,
    trial: int | str | None = None,
    prefer: str | Sequence[str] = (),
    require: str | Sequence[str] = (),
    smallest_within: float | str | None = None,
    format: str | Sequence[str] = (),
    allow_code: bool = False,
) -> ModelCard:
    """Writes one model and its card. By default it is the recommended one.

    Args:
        run: A run directory, or the URI of its copy in storage.
        out: The output directory.
        trial: A trial's number, or "ensemble".
        prefer: Heads or costs to favour, each "NAME" or "NAME=PRIORITY".
        require: Constraints, such as "price.mae<=0.3".
        smallest_within: Selects the smallest model whose error is this near the best, such as "3%" or 0.03.
        format: Further formats: "savedmodel", "onnx" or "litert".
        allow_code: Whether the Python files that are stored with the run may be executed.

    Returns:
        The model's card.
    """
    from paretune.exporting.export import export_model
    from paretune.selection.preference import choose_model, parse_fraction

    stored, preferences, constraints = status(run), to_list(prefer), to_list(require)
    if smallest_within is not None:
        if trial is not None:
            raise InputError("--trial names one model, so it cannot be combined with --smallest-within.")
        fraction = parse_fraction(smallest_within)
        cards, objectives = stored.cards, stored.info.objectives
        trial = choose_model(cards, objectives, preferences, constraints, fraction, stored.records).name
        preferences, constraints = [], []
    return export_model(
        stored,
        Path(out),
        trial=trial,
        prefer=preferences,
        require=constraints,
        formats=to_list(format),
        allow_code=allow_code,
    )
