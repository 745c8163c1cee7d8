"""File formats, dialects and layouts: each variant of a table gives the same cells."""

import datetime
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from paretune.config.data import Dialect
from paretune.errors import InputError
from paretune.io.reading import read_table

CLEAN = "city,size,price\nZürich,1,2.5\nOslo,2,1200.25\nRome,3,-4\n"
FRAME = pd.DataFrame({"city": ["Zürich", "Oslo", "Rome"], "size": [1, 2, 3], "price": [2.5, 1200.25, -4]})
VARIANTS = {
    "clean": CLEAN,
    "semicolons": "\ufeffcity;size;price;;\nZürich;1;2,5;;\nOslo;2;1.200,25;;\nRome;3;-4;;",
    "tabs in utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "title": "Prices\nExported,2024-05-01\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing commas": "city,size,price\nZürich,1,2.5,\nOslo,2,1200.25,,\nRome,3,-4\n",
    "typography": CLEAN.replace("1200.25", '"1,200.25"').replace("-4", "−4"),
    "index": FRAME.to_csv(),
    "title and bars": "Prices\n" + CLEAN.replace(",", "|"),
    "spaces before quotes": CLEAN.replace(",", ", ").replace("1200.25", '"1,200.25"'),
    "utf-16 without a byte-order mark": CLEAN.encode("utf-16-le"),
    "units row": CLEAN.replace("price\n", "price\n,m²,€\n"),
    "totals": CLEAN + "Total,6,1198.75\n",
}


def assert_clean(table):
    assert table.columns == ["city", "size", "price"]
    assert table.read_labels("city").tolist() == ["Zürich", "Oslo", "Rome"]
    assert table.read_labels("size").tolist() == ["1", "2", "3"]
    assert table.read_numbers(" PRICE ").tolist() == [2.5, 1200.25, -4]


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_files(save, variant):
    assert_clean(read_table(save(VARIANTS[variant])))


def test_typed_sources(tmp_path):
    FRAME.astype({"city": "category"}).set_axis([7, 3, 5]).to_parquet(tmp_path / "table.parquet")
    FRAME.to_excel(tmp_path / "table.xlsx", startrow=2, startcol=1)
    for source in (FRAME, tmp_path / "table.parquet", tmp_path / "table.xlsx"):
        assert_clean(read_table(source))


@pytest.mark.parametrize(
    ("variant", "note"),
    [("index", "index"), ("totals", "line 5"), ("title", "line 4"), ("units row", "line 2")],
)
def test_omitted_content_has_a_note(save, variant, note):
    (actual,) = read_table(save(VARIANTS[variant])).notes
    assert note in actual


def test_long_words_do_not_hide_the_delimiter(save):
    table = read_table(save("y;sequence\n" + f"1,5;{'ACGT' * 1000}\n" * 40))
    assert (table.columns, len(table.read_texts("sequence")[0])) == (["y", "sequence"], 4000)


def test_bars_between_tags_are_not_delimiters(save):
    assert read_table(save("Title\ntags,y\n" + "a|b,x\nb|c|d,z\n" * 9)).columns == ["tags", "y"]


def test_total_can_be_a_label(save):
    assert len(read_table(save("brand,price\nTotal,1\nShell,2\nTotal,3\n"))) == 3


def test_a_named_empty_column_stays(save):
    table = read_table(save("a,b,,c\n1,,,2\n3,,,4\n"))
    assert table.columns == ["a", "b", "c"]
    assert np.isnan(table.read_numbers("b")).all()


def test_a_target_left_empty_does_not_hide_the_delimiter(save):
    assert read_table(save("a\tb\n1\t\n2\t\n")).columns == ["a", "b"]


def test_a_file_without_a_header_needs_names(save):
    path = save(CLEAN.partition("\n")[2])
    with pytest.raises(InputError, match=r"no header.*--columns or data\.columns"):
        read_table(path)
    with pytest.raises(InputError, match="has 3 columns"):
        read_table(path, Dialect(columns=("a", "b")))
    assert_clean(read_table(path, Dialect(columns=("city", "size", "price"))))


@pytest.mark.parametrize("names", ["x,25400,29600", "0,1,2", "2019,2020,2021"])
def test_names_may_be_numbers(save, names):
    assert read_table(save(f"{names}\n4,5,6\n7,8,9\n")).columns == names.split(",")


def test_options_override_detection(save):
    path = save(("a:b:c\n" + CLEAN.replace(",", ":")).encode("mac-roman"))
    assert_clean(read_table(path, Dialect(delimiter=":", header=2, encoding="mac-roman")))


@pytest.mark.parametrize(
    ("text", "labels"),
    [("x\n1,5\n2,25\n3\n", ["1,5", "2,25", "3"]), ("x\na|b\nb|c\na|c\n", ["a|b", "b|c", "a|c"])],
)
def test_a_single_column_is_not_split(save, text, labels):
    assert read_table(save(text), fallback=Dialect(columns=["X"])).read_labels("x").tolist() == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,a \n1,2,3\n", "duplicate column names: 'a'"),
        ("a,b\n" + "1,2\n" * 9 + "1,2,3\n", "line 11 has 3 cells"),
        ('a,b\n1,2\n3,"x\n4,y\n', "line 3: check the quotes"),
        ('a,b\n1,2\n3,"x\n4,"y"\n', "line 3: check the quotes"),
        (gzip.compress(CLEAN.encode())[:-12], "cannot be read"),
        (b"PK\x03\x04broken", "cannot be read"),
        (b"\x7fELF\x02\x01\x01" + bytes(99), "is not a CSV"),
    ],
)
def test_malformed_file_error_names_the_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save(content))


def test_a_wrong_encoding_names_the_option(save):
    for encoding in ("utf-8", "klingon"):
        with pytest.raises(InputError, match="--encoding"):
            read_table(save(VARIANTS["cp1252"]), Dialect(encoding=encoding))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_cells_are_named_by_the_line_in_the_file(save, end):
    table = read_table(save('Title\n\na,b\n1,"two\nlines"\n\n2,x\n'.replace("\n", end)))
    assert [table.describe_cell(row, "A") for row in (0, 1)] == ["line 4, column 'a'", "line 7, column 'a'"]
    assert table.read_texts("b").tolist() == ["two\nlines", "x"]


def test_sheets(tmp_path):
    data = [["a", "b"], *([n, n] for n in range(9))]
    covered = save_workbook(tmp_path / "covered.xlsx", Cover=[["Read me"]], Data=[[], *data])
    assert read_table(covered).describe_cell(0, "a") == "row 3, column 'a'"
    two = save_workbook(tmp_path / "two.xlsx", Train=data, Test=data[:6])
    with pytest.raises(InputError, match=r"'Train', 'Test'.*--sheet"):
        read_table(two)
    with pytest.raises(InputError, match="Did you mean 'Test'"):
        read_table(two, Dialect(sheet="Tset"))
    assert len(read_table(two, Dialect(sheet="test"))) == 5


def test_typed_and_text_cells_in_one_column(tmp_path):
    rows = [
        ["x", "on", "day", "y"],
        [1.125, True, datetime.date(1970, 1, 3), 1],
        ["2,5", False, None, "#DIV/0!"],
    ]
    table = read_table(save_workbook(tmp_path / "mixed.xlsx", Data=rows))
    assert table.read_numbers("x").tolist() == [1.125, 2.5]
    assert table.read_labels("on").tolist() == ["True", "False"]
    np.testing.assert_array_equal(table.read_days("day"), [2, np.nan])
    with pytest.raises(InputError, match="row 3, column 'y': '#DIV/0!'"):
        table.read_numbers("y")


def test_dataframe_types():
    frame = pd.DataFrame(
        {
            0: [3.0, np.nan],
            "small": np.float32([0.1, np.nan]),
            "whole": pd.array([3, None], "Int64"),
            "flag": pd.array([True, None], "boolean"),
            "wait": pd.to_timedelta([2, None], "min"),
            "tags": [["b", "a"], None],
            "time": pd.to_datetime(["1970-01-02T13:00+01:00", None]),
        }
    )
    table = read_table(frame)
    expected = {"0": "3", "small": "0.1", "whole": "3", "flag": "True", "tags": "a|b", "wait": "120"}
    assert {name: table.read_labels(name).tolist() for name in expected} == {
        n: [v, ""] for n, v in expected.items()
    }
    np.testing.assert_array_equal(table.read_numbers("flag"), [1, np.nan])
    np.testing.assert_array_equal(table.read_days("time"), [1.5, np.nan])


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", "Москва Казань"),
        ("koi8-r", "Москва Казань Омск"),
        ("cp932", "東京 大阪"),
        ("gbk", "北京 上海 广州"),
        ("cp949", "서울 부산"),
        ("cp1250", "Łódź Kraków Gdańsk"),
        ("cp1253", "Αθήνα Πάτρα"),
        *(
            ("cp1252", labels)
            for labels in ("España", "Größe", "Genève", "°C µg/m³", "£", "€", "café", "é", "København")
        ),
    ],
)
def test_code_page_is_detected_from_a_few_words(save, encoding, labels):
    text = "x,label\n" + "1.25,a\n" * 20_000 + "".join(f"2,{label}\n" for label in labels.split())
    table = read_table(save(text.encode(encoding)))
    assert table.read_labels("label")[20_000:].tolist() == labels.split()
    assert "--encoding" in table.notes[0]


@pytest.mark.parametrize(
    "labels",
    ["m³", "×", "§", "°", "µ", "Ø", "à", "±½", "Bodø", "°C Århus", "Straße °C", "Málaga København", "Škoda Genève"],
)  # fmt: skip
def test_one_or_two_western_words_are_cp1252(save, labels):
    text = "x,label\n" + "".join(f"2,{label}\n" for label in labels.split())
    assert read_table(save(text.encode("cp1252"))).read_labels("label").tolist() == labels.split()


def test_a_row_may_be_longer_than_the_first_block(save):
    table = read_table(save(f"text,y\n{'word ' * 200_000},1\nshort,2\n"))
    assert (len(table.read_texts("text")[0]), table.read_numbers("y").tolist()) == (999_999, [1, 2])


@pytest.mark.parametrize("delimiter", ["¦", "   "])
def test_given_delimiter_may_be_non_ascii_or_spaces(save, delimiter):
    text = f'a{delimiter}b\n1{delimiter}"x{delimiter}y"\n'
    assert read_table(save(text), Dialect(delimiter=delimiter[0])).read_labels("b").tolist() == [
        f"x{delimiter}y"
    ]
