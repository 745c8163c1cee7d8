import csv
import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from paretune.errors import InputError
from paretune.io.files import format_csv_rows
from paretune.io.writing import write_chunks

FORMULAS = ["=A1", '=""', "+A1", "-A1", "-1-2", "- 1", "@SUM(A1)", "\t=1", "-(1)", "+cmd|' /C calc'!A0"]
LITERALS = [
    "-3.5",
    "+1",
    "-1e-05",
    "-2,5",
    "-5%",
    "-",
    "--",
    "+/-",
    "=",
    "@",
    "a=1",
    "'a",
    "007",
    " a ",
    "é\n",
]


def test_csv_escapes_only_formulas(tmp_path):
    texts, expected = FORMULAS + LITERALS, [f"'{text}" for text in FORMULAS] + LITERALS
    write_chunks(iter([pa.table([[text] for text in texts], names=texts)]), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [expected, expected]
    assert list(csv.reader([format_csv_rows([texts])])) == [expected]


def test_xlsx_stores_strings_exactly(tmp_path):
    texts = [*FORMULAS, *LITERALS, "{=A1}", "https://example.org", "<r>a</r>"]
    write_chunks(iter([pa.table({"=name": texts})]), tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=name", *texts]]


def test_xlsx_keeps_the_digits_of_numbers(tmp_path):
    columns = {
        "a": pa.array([0.1], pa.float32()),
        "b": [2**60],
        "c": [True],
        "d": [datetime.date(2024, 1, 31)],
    }
    write_chunks(iter([pa.table(columns)]), tmp_path / "out.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1] == (
        0.1,
        str(2**60),
        True,
        "2024-01-31",
    )


def test_xlsx_never_truncates(tmp_path):
    with pytest.raises(InputError, match=r"row 2 of out\.xlsx.*32,767"):
        write_chunks(iter([pa.table({"text": ["x" * 40_000]})]), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("v1.2.CSV", pd.read_csv),
        ("out.csv.gz", pd.read_csv),
        ("out.tsv", pd.read_table),
        ("out.parquet", pd.read_parquet),
        ("out.xlsx", lambda path: pd.read_excel(path, engine="openpyxl")),
    ],
)
def test_format_follows_the_name(tmp_path, name, read):
    table = pa.table({"x": [1.5, None, 3], "label": ["a,b", "c", "d"]})
    write_chunks(iter([table[:2], table[2:]]), tmp_path / name)
    pd.testing.assert_frame_equal(read(tmp_path / name), table.to_pandas())
