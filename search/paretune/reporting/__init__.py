"""Writes report.html and results.xlsx, from which a user chooses a model."""

from pathlib import Path

from paretune.io.files import write_atomically
from paretune.reporting.page import render_page
from paretune.reporting.workbook import render_workbook
from paretune.storage.run import Run


def write_page(run: Run, *, is_live: bool = False) -> Path:
    """Write report.html into the run directory, at any stage of a search, and return its path.

    With `is_live` the page reloads itself, and so shows each later version of the file.
    """
    path = run.directory / "report.html"
    write_atomically(path, render_page(run, is_live=is_live))
    return path


def write_report(run: Run, *, is_live: bool = False) -> Path:
    """Write results.xlsx as well as the page. See `write_page`."""
    path = write_page(run, is_live=is_live)
    write_atomically(run.directory / "results.xlsx", render_workbook(run))
    return path
