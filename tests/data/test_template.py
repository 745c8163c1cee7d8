"""The space file that `init` prints."""

import numpy as np
import pandas as pd
import pytest

import paretune
from paretune.config.loading import load_config
from paretune.data.problem import load_problem
from paretune.errors import InputError


@pytest.fixture
def run_init(tmp_path):
    """Saves the table, and writes and returns the text that `init` prints for it."""

    def run_init(table, targets="y", **options):
        table.to_csv(tmp_path / "table.csv", index=False)
        text = paretune.init(tmp_path / "table.csv", targets=targets, **options)
        (tmp_path / "space.yaml").write_text(text, encoding="utf-8")
        return text

    return run_init


def load_space(directory):
    return load_problem(load_config(directory / "space.yaml"), directory)


def find_line(text, key):
    return next(line for line in text.splitlines() if line.startswith(f"  {key}:"))


def assert_same_problem(actual, expected):
    assert (actual.config.heads, actual.config.inputs) == (expected.config.heads, expected.config.inputs)
    assert actual.dialect == expected.dialect
    for name in ("inputs", "targets", "parts", "source_rows"):
        np.testing.assert_equal(getattr(actual.dataset, name), getattr(expected.dataset, name))


@pytest.mark.parametrize("name", ["007", "null", "a: b", "# of rooms", "面积, m²", "x" * 150, "two\nlines"])
def test_template_gives_the_same_problem(load_csv, run_init, frame, tmp_path, name):
    table = frame.assign(**{name: ["p", "q"] * 100, f"{name}2": ["1", "2", "3+", "1"] * 50, "g": range(200)})
    run_init(table, ["y", name], group="g", test=0.1)
    assert_same_problem(load_space(tmp_path), load_csv(table, ["y", name], {"group": "g", "test": 0.1}))


def test_ambiguous_columns_are_marked(load_csv, run_init, frame, tmp_path):
    table = frame.assign(
        a=frame["a"].mask(frame.index % 9 == 0, -999),
        mass=[f"{n * 7 % 90} kg" for n in range(200)],
        copy=frame["y"],
        grade=["NA", "low", "mid", "high"] * 50,
    )
    text = run_init(table, ["y", "grade"])
    assert [key for key in table if "CHECK" in find_line(text, key)] == ["a", "mass", "copy", "grade"]
    assert_same_problem(load_space(tmp_path), load_csv(table, ["y", "grade"]))


@pytest.mark.parametrize("values", [[101, 205, 310, 999], ["NA", "low", "mid", "high"]])
def test_multiclass_hint_works_in_the_template(run_init, frame, tmp_path, values):
    text = run_init(frame.assign(z=values * 50), ["y", "z"])
    line = find_line(text, "z")
    assert "`kind: multiclass`" in line and "objective" not in line
    (tmp_path / "space.yaml").write_text(text.replace(line, "  z: {kind: multiclass}"))
    assert len(load_space(tmp_path).dataset.head_columns[1].labels) == 4


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a", ["oops", *range(199)]),
        ("y", ["oops", *range(199)]),
        ("a", [f"{n} {'kg' if n % 2 else 'lb'}" for n in range(200)]),
        ("a", [f"0{n % 9 + 1}/0{n % 7 + 1}/2024" for n in range(200)]),
    ],
    ids=["input typo", "target typo", "two units", "ambiguous dates"],
)
def test_rejected_column_is_marked_and_the_template_loads(load_csv, run_init, frame, tmp_path, name, values):
    table = frame.assign(**{name: values})
    with pytest.raises(InputError):
        load_csv(table)
    assert "CHECK: table.csv, line " in find_line(run_init(table), name)
    assert "b" in load_space(tmp_path).dataset.inputs


def test_unusable_table_gets_a_template_with_the_cause(run_init, frame, tmp_path):
    assert "too few rows: 4" in run_init(frame[:4]).splitlines()[0]
    frame.to_csv(tmp_path / "table.csv", index=False)
    assert list(load_space(tmp_path).dataset.inputs) == ["a", "b"]


def test_unknown_target_is_an_error(run_init, frame):
    with pytest.raises(InputError, match="no column 'z'"):
        run_init(frame, "z")


def test_automatic_split_is_written_out(load_csv, run_init, frame, tmp_path):
    table = frame.assign(y=np.arange(200) + frame["a"] * 9, day=pd.date_range("2024-01-01", periods=200))
    text = run_init(table)
    assert_same_problem(load_space(tmp_path), load_csv(table))
    (tmp_path / "space.yaml").write_text(text.replace(find_line(text, "order_by"), "  split: random"))
    assert not load_space(tmp_path).config.data.is_ordered


def test_commented_defaults_are_valid(run_init, frame, tmp_path):
    before, rest = run_init(frame).split("\nspace:\n")
    space, search = rest.split("\nsearch:\n")
    text = f"{before}\nspace:\n{space.replace('  # ', '  ')}\nsearch:\n{search}"
    (tmp_path / "space.yaml").write_text(text, encoding="utf-8")
    assert "learning_rate" in load_config(tmp_path / "space.yaml").space
