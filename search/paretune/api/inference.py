"""Applying a model to a table: `predict` and `evaluate`."""

# The annotations name modules that are not imported, so `inspect.signature` must see them as strings.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paretune.api.results import RunPath, status
from paretune.arguments import reject_unknown_keywords, to_list
from paretune.config.data import Dialect, is_url
from paretune.config.loading import parse_dialect

if TYPE_CHECKING:
    from numpy import ndarray
    from pandas import DataFrame

    from paretune.data.sources import TableLike
    from paretune.inference.evaluation import EvaluationResult


@reject_unknown_keywords
def predict(
    model: RunPath,
    table: TableLike | ndarray,
    *,
    out: str | Path | None = None,
    keep: str | Sequence[str] | None = None,
    interval: float | None = None,
    allow_code: bool = False,
    quiet: bool = False,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    columns: str | Sequence[str] | None = None,
    day_first: bool | None = None,
    missing: Sequence[Any] | Mapping[str, Any] | None = None,
    units: Mapping[str, str] | None = None,
) -> DataFrame | None:
    """Predicts one row for each record of a table.

    Each argument from `sheet` on sets how the table is read: see docs/tables.md.

    Args:
        model: A run directory, for its recommended model, or an exported model.
        table: A path, a DataFrame, a dict of arrays, or one array with the columns in training order.
        out: A CSV, TSV, Parquet or xlsx file to stream the rows into.
        keep: Columns of the table to copy to the output, besides its id columns.
        interval: A nominal coverage, such as 0.9. It adds HEAD/lower and HEAD/upper for each regression head.
        allow_code: Whether the Python files that are stored with the model may be executed.
        quiet: Whether to print no notes about the table.

    Returns:
        None with `out`. Otherwise the predictions, under the index of `table` if that is a DataFrame.
    """
    options = dict(locals())

    from paretune.inference.prediction import predict_table

    return predict_table(
        _localize_model(model),
        _localize_table(table),
        output_path=None if out is None else Path(out),
        keep=to_list(keep),
        interval=interval,
        allow_code=allow_code,
        dialect=parse_dialect({name: options[name] for name in Dialect.model_fields}),
        quiet=quiet,
    )


@reject_unknown_keywords
def evaluate(
    model: RunPath,
    table: TableLike,
    *,
    allow_code: bool = False,
    quiet: bool = False,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    columns: str | Sequence[str] | None = None,
    day_first: bool | None = None,
    missing: Sequence[Any] | Mapping[str, Any] | None = None,
    units: Mapping[str, str] | None = None,
) -> EvaluationResult:
    """Scores a model on new labeled rows, beside its test scores, and finds the inputs that have shifted.

    Each argument from `sheet` on sets how the table is read: see docs/tables.md.

    Args:
        model: A run directory, for its recommended model, or an exported model.
        table: A path, a DataFrame or a dict of arrays, with the inputs and at least one target.
        allow_code: Whether the Python files that are stored with the model may be executed.
        quiet: Whether to print nothing.

    Returns:
        The dict that `paretune evaluate --json` prints. `scores` and `standard_errors` are keyed "HEAD/METRIC",
        and `worse` lists the objectives that are clearly worse than on the test rows. See docs/drift.md.
    """
    options = dict(locals())

    from paretune.cli.evaluation import print_evaluation
    from paretune.inference.evaluation import evaluate_table

    dialect = parse_dialect({name: options[name] for name in Dialect.model_fields})
    result = evaluate_table(
        _localize_model(model), _localize_table(table), allow_code=allow_code, dialect=dialect
    )
    if not quiet:
        print_evaluation(result)
    return result


def _localize_model(model: RunPath) -> Path:
    return status(model).directory if isinstance(model, str) and is_url(model) else Path(model)


def _localize_table(table: Any) -> Any:
    from paretune.io.download import fetch

    return fetch(table) if isinstance(table, str) and is_url(table) else table
