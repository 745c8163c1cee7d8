import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from paretune.config.data import Dialect
from paretune.data.column_kinds import profile_column
from paretune.data.sources import Columns, find_tag_separator
from paretune.errors import InputError


def get_kinds(problem):
    return {column.name: column.kind for column in problem.dataset.input_columns}


@pytest.fixture
def mixed_frame(frame):
    return frame.assign(
        n=range(200),
        ticket=[f"T-{n * 7}" for n in range(200)],
        blank="",
        paid=["yes", "no"] * 100,
        zone=[1, 2, 3, 4] * 50,
        colour=["red", "blue", "green", ""] * 50,
        day=pd.date_range("2024-01-01", periods=200),
        tags=["p|q", "q", "", "r|p"] * 50,
        note=[f"printer {n} is down again, please come and help us" for n in range(200)],
    )


def test_kinds_are_inferred_and_ids_ignored(load_csv, mixed_frame):
    problem = load_csv(mixed_frame)
    expected = ["number", "number", "boolean", "number", "category", "date", "tags", "text"]
    assert list(get_kinds(problem).values()) == expected
    assert list(problem.ignored_columns) == ["n", "ticket", "blank"]


def test_a_declared_input_is_kept_with_its_kind(load_csv, mixed_frame):
    result = get_kinds(
        load_csv(mixed_frame, inputs={"Zone ": "category", "n": None, "ticket": "text", "a": "ignore"})
    )
    assert (result["zone"], result["n"], result["ticket"], "a" in result) == (
        "category",
        "number",
        "text",
        False,
    )
    assert get_kinds(load_csv(mixed_frame, inputs=["n", "b"])) == {"b": "number", "n": "number"}


def test_a_sole_input_is_kept(load_csv, mixed_frame):
    assert get_kinds(load_csv(mixed_frame[["n", "blank", "y"]])) == {"n": "number"}


@pytest.mark.parametrize(
    ("values", "options", "kind", "labels"),
    [
        ([1, 2, 3], None, "regression", ()),
        ([10, 2, 3], "multiclass", "multiclass", ("2", "3", "10")),
        ([0, 1], None, "binary", ("0", "1")),
        ([0, 1], {"objective": "mae"}, "regression", ()),
        (["0", "1", "NA"], None, "binary", ("0", "1")),
        (["Yes", "no", " Yes", "NO", "no"], None, "binary", ("no", "Yes")),
        (["bad", "good"], {"positive": "BAD"}, "binary", ("good", "bad")),
        (["NA", "None", "007", "x", ""], None, "multiclass", ("007", "NA", "None", "x")),
        (["NA", "poor", "good"], None, "binary", ("good", "poor")),
        (["NA", "p", "q"], {"class_weights": {"NA": 2}}, "multiclass", ("NA", "p", "q")),
        (["?", "low", "mid", "high"], None, "multiclass", ("high", "low", "mid")),
        (["NA", "EU", "APAC"], None, "multiclass", ("APAC", "EU", "NA")),
        (["None", "mild", "severe"], None, "multiclass", ("None", "mild", "severe")),
        ([0, 1, -999], None, "binary", ("0", "1")),
        (["1", "2", "3+"], None, "multiclass", ("1", "2", "3+")),
        (["08:00", "12:00", "16:00"], None, "multiclass", ("08:00", "12:00", "16:00")),
        (["NA", "EU"], None, "binary", ("EU", "NA")),
        (["NA", "None"], None, "binary", ("NA", "None")),
        (["007", "012", "120"], None, "multiclass", ("007", "012", "120")),
        (["007", "7", "07"], "multiclass", "multiclass", ("007", "07", "7")),
        (["p|q", "q", "r"], None, "multilabel", ("p", "q", "r")),
        ([0, 0.5, 1], "score", "score", ()),
    ],
)
def test_head_kind_and_labels(load_csv, frame, values, options, kind, labels):
    (head,) = load_csv(frame.assign(y=np.resize(values, 200)), {"y": options}).dataset.head_columns
    assert (head.kind, head.labels) == (kind, labels)
    assert head.objective == ("mae" if kind == "regression" else "log_loss")


def replace_cell(frame, column, value):
    return frame.assign(**{column: frame[column].astype(object).mask(frame.index == 5, value)})


@pytest.mark.parametrize(
    ("change", "heads", "message"),
    [
        (lambda t: t.rename(columns={"y": "price"}), "prise", "no column 'prise'. Did you mean 'price'"),
        (lambda t: t.assign(y=3), "y", "'y' is constant"),
        (lambda t: t.assign(y="red"), "y", "'y' is constant"),
        (lambda t: t.assign(y="yes"), "y", "'y' is constant"),
        (lambda t: t.assign(y=""), "y", "'y' is empty"),
        (lambda t: t.rename(columns={"b": "a"}), "y", "'a'"),
        (lambda t: t[:4], "y", "too few rows: 4"),
        (lambda t: t[:1], "y", "too few rows: 1"),
        (lambda t: t[["y"]], "y", "no column to use as an input"),
        (lambda t: replace_cell(t, "a", np.inf), "y", "line 7, column 'a': 'inf' is infinite"),
        (lambda t: replace_cell(t, "y", -np.inf), "y", "line 7, column 'y': '-inf' is infinite"),
        (lambda t: replace_cell(t, "a", "oops"), "y", "line 7, column 'a': 'oops' is not a number"),
        (lambda t: replace_cell(t, "y", "oops"), "y", "line 7, column 'y': 'oops' is not a number"),
        (
            lambda t: replace_cell(t, "y", -1),
            {"y": {"transform": "log"}},
            "line 7, column 'y': -1 is outside",
        ),
        (lambda t: t, {"y": "score"}, "line 2, column 'y'.*outside 0 to 1"),
        (lambda t: t, {"y": "binary"}, "needs 2 labels"),
        (lambda t: t, {"y": {"objective": "f1"}}, "heads.y.objective: got 'f1'.*`kind`"),
        (lambda t: t, {"y": {"positive": "1"}}, "heads.y.positive: a regression head"),
        (lambda t: t, ["y", "Y"], "is a head, and cannot also"),
        (lambda t: t.assign(y=["cat", "dog"] * 100), {"y": {"class_weights": {"dgo": 2}}}, "mean 'dog'"),
    ],
)
def test_errors_name_the_cause_on_one_line(load_csv, frame, change, heads, message):
    with pytest.raises(InputError, match=message) as caught:
        load_csv(change(frame), heads)
    assert "\n" not in str(caught.value)


def test_no_row_needs_every_label(load_csv, frame):
    table = frame.assign(y=frame["y"].where(frame.index % 2 == 0), z=["", "p", "", "q"] * 50)
    assert len(load_csv(table, ["y", "z"]).dataset.weights) == 200


SCATTERED = [n * 37 % 1009 for n in range(1, 61)]


@pytest.mark.parametrize(
    ("kind", "name", "values"),
    [
        ("number", "area", SCATTERED),
        ("number", "paid", SCATTERED),
        ("number", "x", range(-100, 100, 4)),
        ("number", "x", ["1", "NA", "2.5"]),
        ("number", "x", ["05", *map(str, SCATTERED)]),
        ("id", "n", range(1, 61)),
        ("id", "customerId", SCATTERED),
        ("id", "ticket", [f"T-{n}" for n in SCATTERED]),
        ("boolean", "x", ["yes", "No", ""]),
        ("boolean", "x", [True, False]),
        ("category", "x", ["007", "012", "120"] * 5),
        ("category", "x", ["Paris, France", "Lyon, France", "Rome, Italy"] * 5),
        ("date", "x", ["2024-01-01", "2024-03-01 10:00"]),
        ("tags", "x", ["a|b", "b", "", "c|a"]),
        ("tags", "x", ["red, big", "big", "big, old", "old, red"]),
        ("text", "x", [f"Hello, printer {n} is down again, please come and help" for n in SCATTERED]),
        ("text", "x", [f"第{n}号打印机又坏了请尽快派人来修理" for n in SCATTERED]),
        ("category", "x", ["NA", "None", ""]),
        ("empty", "x", ["", "NA"]),
        ("empty", "x", ["", None]),
        ("empty", "x", [np.nan]),
    ],
)
def test_column_kind(kind, name, values):
    assert profile_column(Columns.read(pd.DataFrame({name: values}), Dialect()), name).kind == kind


def test_tag_separator():
    separators = [
        find_tag_separator(pa.chunked_array([[text, "c"]])) for text in ("a;b", "a, b", "a|b,c", "a")
    ]
    assert separators == list(";,||")
