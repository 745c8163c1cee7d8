import csv
import random

import numpy as np
import pandas as pd
import pytest

from paretune.config.data import Dialect
from paretune.io import delimited, layout
from paretune.io.reading import read_chunks


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 40)
    monkeypatch.setattr(layout, "_TAIL_CELLS", 0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_blocks_agree_with_the_csv_module(tmp_path, seed, line_end):
    rng = random.Random(seed)
    cells = ["1", "", "é", "a,b", 'say "hi"', "two\nlines", "a\n\nb,c,d\ne"]
    rows = [[str(n), *rng.choices(cells, [9, 3, 3, 2, 2, 1, 1], k=2)] for n in range(140)]
    path = tmp_path / "table.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["n", "a", "b"])
        for row in rows:  # some rows lack their empty last field, and some have extra ones
            writer.writerow(rng.choice([row, row, row if row[2] else row[:2], [*row, "", ""]]))
    path.write_bytes(path.read_bytes().replace(b"\n", line_end.encode()))
    chunks = list(read_chunks(path, Dialect(), 60))
    assert [len(chunk) for chunk in chunks] == [60, 60, 20]
    assert [list(row) for chunk in chunks for row in zip(*map(chunk.read_labels, "nab"), strict=True)] == rows
    line = 2 + sum(1 + "".join(row).count("\n") for row in rows[:-1])
    assert chunks[-1].describe_cell(19, "n") == f"line {line}, column 'n'"


def test_last_row_determines_the_conventions_of_the_first_chunk(save):
    path = save("x;day\n" + "1.234;01/02/1970\n" * 50 + "0,5;13/01/1970\n")
    first = next(read_chunks(path, Dialect(), 5, fallback=Dialect(decimal=".", day_first=False)))
    assert (first.read_numbers("x")[0], first.read_days("day")[0]) == (1234, 31)


def test_an_empty_line_in_a_single_column_is_a_row(save):
    chunks = read_chunks(save("x\n" + "1\n\n\n" * 40 + "2\n" + "\n" * 99), Dialect(), 7)
    numbers = np.concatenate([chunk.read_numbers("x") for chunk in chunks])
    np.testing.assert_array_equal(numbers, [1, np.nan, np.nan] * 40 + [2])


def test_typed_sources_keep_their_empty_rows(tmp_path):
    frame = pd.DataFrame({"x": [1, None, 3], "y": ["a", None, "b"]})
    frame.to_parquet(tmp_path / "table.parquet", row_group_size=1)
    for source in (frame, tmp_path / "table.parquet"):
        assert [chunk.read_labels("y").tolist() for chunk in read_chunks(source, Dialect(), 2)] == [
            ["a", ""],
            ["b"],
        ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n,\n1,2\n\n  \n,\nTotal,2\n", ["", "1", "", "Total"]),
        ("x,y\n1,2\n,\n,\n\n", ["1", "", ""]),
        ("x,y,,\n1,2,,\n,,,\n3,4,,\n,,,\n,,,\n", ["1", "", "3"]),
        ("x,y\na b,2\nc d,3\nRe: my order,\n", ["a b", "c d", "Re: my order"]),
    ],
)
def test_every_record_is_kept_but_no_empty_line_or_padding(save, text, expected):
    assert [
        label for chunk in read_chunks(save(text), Dialect(), 2) for label in chunk.read_labels("x")
    ] == expected
