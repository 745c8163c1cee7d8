"""Renders results.xlsx: the rows of front.csv and trials.csv, formatted for reading."""

import io
import math
from collections.abc import Sequence
from statistics import median

from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from paretune.formatting import count_decimals
from paretune.reporting.hyperparameters import Hyperparameters
from paretune.reporting.metrics import get_omitted_trial_metrics
from paretune.reporting.models import get_reported_models
from paretune.storage.rows import Row, make_front_row, make_trial_row
from paretune.storage.run import Run

_HEADER = {"bold": True, "font_color": "#FFFFFF", "bg_color": "#1F3A5F", "text_wrap": True, "valign": "top"}
_SAMPLE_ROW_COUNT = 200  # The rows that determine a column's width and number format.


def render_workbook(run: Run) -> bytes:
    reported, params = get_reported_models(run), Hyperparameters(run).params
    front_rows = [make_front_row(card, run.info) for card in reported.front.models]
    trial_rows = [
        make_trial_row(trial, run.info)
        | {f"hp/{name}": None for name in trial.params.keys() - params[trial.number]}
        for trial in run.records
    ]
    content = io.BytesIO()
    with Workbook(content, {"constant_memory": True}) as workbook:
        _add_sheet(workbook, "Front", front_rows, set() if reported.is_exported else {"model"})
        _add_sheet(workbook, "Trials", trial_rows, {f"val/{key}" for key in get_omitted_trial_metrics(run)})
    return content.getvalue()


def _add_sheet(workbook: Workbook, name: str, rows: Sequence[Row], omitted_columns: set[str]) -> None:
    sheet = workbook.add_worksheet(name)
    columns = [
        column
        for column in _merge_columns(rows)
        if column not in omitted_columns and any(row.get(column) is not None for row in rows)
    ] or ["trial"]
    header_format = workbook.add_format(_HEADER)
    sheet.set_row(0, 32)
    for index, column in enumerate(columns):
        sample = [row[column] for row in rows[:_SAMPLE_ROW_COUNT] if row.get(column) is not None]
        cell_format = workbook.add_format({"num_format": _get_number_format(sample)})
        sheet.set_column(index, index, _get_column_width(column, sample), cell_format)
        sheet.write_string(0, index, column, header_format)
    for row_index, row in enumerate(rows, start=1):
        for column_index, column in enumerate(columns):
            _write_cell(sheet, row_index, column_index, row.get(column))
    sheet.freeze_panes(1, 1)
    sheet.autofilter(0, 0, len(rows), len(columns) - 1)


def _merge_columns(rows: Sequence[Row]) -> list[str]:
    """All rows' keys. A key that earlier rows lack, such as a conditional hyperparameter, follows its neighbour."""
    columns: list[str] = []
    for keys in dict.fromkeys(map(tuple, rows)):
        for index, key in enumerate(keys):
            if key not in columns:
                columns.insert(columns.index(keys[index - 1]) + 1 if index else 0, key)
    return columns


def _write_cell(sheet: Worksheet, row_index: int, column_index: int, value: object) -> None:
    """Dispatch on the type, because `Worksheet.write` turns text into formulas and links."""
    if isinstance(value, bool):
        sheet.write_boolean(row_index, column_index, value)
    elif isinstance(value, int | float):
        if math.isfinite(value):
            sheet.write_number(row_index, column_index, value)
    elif isinstance(value, tuple | list):
        sheet.write_string(row_index, column_index, str(list(value)))
    elif isinstance(value, str):
        if value.startswith("<r>"):  # XlsxWriter treats this as its rich-text markup unless it is split.
            sheet.write_rich_string(row_index, column_index, "<", "r", value[2:])
        else:
            sheet.write_string(row_index, column_index, value)


def _get_number_format(sample: Sequence[object]) -> str:
    magnitudes = [
        abs(value) for value in sample if isinstance(value, float) and value and math.isfinite(value)
    ]
    if not magnitudes:
        return "#,##0"
    decimal_count = count_decimals(median(magnitudes), 4)
    is_extreme = decimal_count > 7 or median(magnitudes) >= 1e9
    return "0.000E+00" if is_extreme else f"#,##0.{'0' * decimal_count}".rstrip(".")


def _get_column_width(column: str, sample: Sequence[object]) -> float:
    lengths = [len(str(value)) for value in sample if not isinstance(value, float)]
    return min(max(8, min(len(column), 24), *lengths) + 4, 60)
