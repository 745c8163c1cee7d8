"""Footnotes below a table are left out, and sparse records are not."""

import csv

import openpyxl
import pytest

from paretune.errors import InputError
from paretune.io.reading import read_table

NUMERIC_FIRST = "year,city,x,y\n" + "".join(f"{2000 + n},Oslo,{n}.5,{n}\n" for n in range(20))
LABEL_FIRST = "city,year,x,y\n" + "".join(f"Oslo,{2000 + n},{n}.5,{n}\n" for n in range(20))
ONLY_TEXT = "city,kind,size,y\n" + "Oslo,a,big,yes\n" * 20
FOOTNOTES = [
    ",,,\nNotes,,,\nSource: a survey,,,\n",
    "Source: a survey\n",
    "\nNotes:\n1,Provisional\n2,Revised\n",
    "* provisional\n** revised\n",
    "\nSource:,Statistics office\nExported,2024-05-01\n\n",
    "# end of export",
]


@pytest.mark.parametrize("body", [NUMERIC_FIRST, LABEL_FIRST, ONLY_TEXT], ids=["number", "label", "text"])
@pytest.mark.parametrize("footnotes", FOOTNOTES)
def test_footnotes_are_left_out_with_a_note(save, body, footnotes):
    table = read_table(save(body + footnotes))
    assert len(table) == 20
    assert [note.partition(",")[0] for note in table.notes] == ["Left out the notes below the table"]


@pytest.mark.parametrize(
    "footnotes", ["(20 rows affected)\n", "\nEnd\n", "\nFigures for a, b, c, d, e and f are estimates\n"]
)
def test_unmarked_text_in_a_numeric_column_is_a_footnote(save, footnotes):
    assert len(read_table(save(NUMERIC_FIRST + footnotes))) == 20


def test_totals_and_footnotes_in_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in csv.reader((NUMERIC_FIRST + "Total,,200,190\n" + FOOTNOTES[0]).splitlines()):
        workbook.active.append([int(cell) if cell.isdigit() else cell or None for cell in row])
    workbook.save(tmp_path / "table.xlsx")
    table = read_table(tmp_path / "table.xlsx")
    assert table.read_numbers("year").tolist() == list(range(2000, 2020))
    assert table.notes == [
        "Left out the notes below the table, from row 24 on.",
        "Left out the totals on row 22.",
    ]


@pytest.mark.parametrize(
    "text",
    [
        LABEL_FIRST + "\nRio de Janeiro,,,\n",
        LABEL_FIRST + "Source: Oslo,2020,1,2\n",
        NUMERIC_FIRST + "\n2020,,,\n",
        NUMERIC_FIRST + "\nNA,Oslo,,\n",
        "id,x,y\n" + "#1,2,3\n" * 20 + "\n#2,,\n",
        "subject,body,y\n" + 'hi,"two\nlines",1\n' * 20 + "Bug: crash,text,\n",
    ],
)
def test_sparse_last_record_is_kept(save, text):
    table = read_table(save(text))
    assert (len(table), table.notes) == (21, [])


@pytest.mark.parametrize(
    "text", [NUMERIC_FIRST + "oops,Oslo,1,2\n", NUMERIC_FIRST + "Note: x\n2020,Oslo,1,2\n"]
)
def test_text_among_the_data_is_still_an_error(save, text):
    with pytest.raises(InputError, match="line 22, column 'year'"):
        read_table(save(text)).read_numbers("year")
