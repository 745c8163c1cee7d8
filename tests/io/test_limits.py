import gzip

import openpyxl
import pandas as pd
import pytest

from paretune.config.data import Dialect
from paretune.errors import InputError
from paretune.io.limits import LIMITS
from paretune.io.reading import read_chunks, read_table

TEXT = "a,b,c\n" + "10,20,30\n" * 100


@pytest.mark.parametrize(
    ("quantity", "limit"),
    [
        ("rows", 99),
        ("columns", 2),
        ("cells", 299),
        ("bytes when unpacked", 500),
        ("characters in one row", 7),
    ],
)
def test_each_limit_is_named(save, monkeypatch, quantity, limit):
    monkeypatch.setitem(LIMITS, "cells", 400)
    monkeypatch.setitem(LIMITS, quantity, limit)
    with pytest.raises(InputError, match=f"more than {limit} {quantity}"):
        read_table(save(gzip.compress(TEXT.encode())))


def test_chunks_have_no_limit_on_rows(save, monkeypatch):
    monkeypatch.setitem(LIMITS, "rows", 99)
    assert sum(map(len, read_chunks(save(TEXT), Dialect(), 10))) == 100


def test_a_distant_cell_is_refused_before_the_sheet_is_filled(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="cells in its sheets"):
        read_table(tmp_path / "far.xlsx")


@pytest.mark.parametrize(("name", "write"), [("t.parquet", "to_parquet"), ("t.xlsx", "to_excel")])
def test_a_repeated_string_counts_every_time(tmp_path, monkeypatch, name, write):
    monkeypatch.setitem(LIMITS, "bytes when unpacked", 500_000)
    getattr(pd.DataFrame({"text": ["x" * 10_000] * 100}), write)(tmp_path / name)
    with pytest.raises(InputError, match="bytes when unpacked"):
        read_table(tmp_path / name)
