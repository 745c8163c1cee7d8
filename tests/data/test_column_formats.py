"""Units, times, missing-value codes and columns that mix numbers with labels."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml
from problems import make_problem
from running import QUICK_SPACE, run_in_process

import paretune
from paretune.config.data import Dialect
from paretune.data.sources import Columns
from paretune.errors import InputError

RNG = np.random.default_rng(1)
N = RNG.integers(1, 900, 200)
UNIFORM = RNG.random(200).round(3)
IS_CODED = np.arange(200) % 8 == 3


def read_input(problem, name="x"):
    return problem.dataset.inputs[name][np.argsort(problem.dataset.source_rows), 0]


def insert(values, code, mask=IS_CODED):
    return pd.Series(values, dtype=object).mask(mask, code)


def insert_once(values, text):
    return insert(values, text, np.arange(200) == 5)


def parse_hints(message):
    """The settings that a message advises, as keyword arguments of `load_csv`."""
    return [yaml.safe_load(text) for text in re.findall(r"`((?:data|inputs|heads): [^`]+)`", message)]


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda n: f"${n * 11.25:,.2f}", N * 11.25),
        (lambda n: f"${n * 100:,}", N * 100),
        (lambda n: f"USD {n}", N),
        (lambda n: f"(${n})" if n % 2 else f"${n}", np.where(N % 2, -N, N)),
        (lambda n: f"({n}.5)" if n % 9 == 0 else f"{n}.5", np.where(N % 9, N + 0.5, -N - 0.5)),
        (lambda n: f"{n}-" if n % 2 else n, np.where(N % 2, -N, N)),
        (lambda n: f"{n / 10}%", N / 10),
        (lambda n: f"{n} kg" if n % 3 else f"{n}KG", N),
        (lambda n: f"{n - 99}°C", N - 99),
        (lambda n: f"{n} m", N),
        (lambda n: f"{n / 10}k" if n > 9 else n * 100, N * 100),
        (lambda n: f"€{n / 100}M" if n > 99 else f"€{n * 10}K", N * 10_000),
        (lambda n: "800+" if n >= 800 else n, np.minimum(N, 800)),
        (lambda n: f"{n // 60:02}:{n % 60:02}", N / 60),
        (lambda n: f"{n // 60:02}.{n % 60:02}.00", N / 60),
        (lambda n: f"{n // 60 % 12 or 12}:{n % 60:02} {'AP'[int(n >= 720)]}M", N / 60),
        (lambda n: f"{n // 60}h {n % 60}m" if n >= 60 else f"{n}m", N * 60),
        (lambda n: f"1:{n // 60:02}:{n % 60:02}" if n % 2 else f"{n // 60 + 40}:{n % 60:02}",
         N + np.where(N % 2, 3600, 2400)),
        (lambda n: str(pd.Timedelta(hours=int(n))), N * 3600),
        (lambda n: f"PT{n // 60}H{n % 60}M", N * 60),
    ],
)  # fmt: skip
def test_quantities_are_numbers_in_training_and_in_a_new_table(load_csv, frame, write, expected):
    table = frame.assign(x=list(map(write, N)))
    problem = load_csv(table)
    np.testing.assert_allclose(read_input(problem), expected, rtol=1e-6)
    assert [note[:11] for note in problem.notes] == ["Read 'x' as"]
    for row in range(3):  # a single row has no evidence of its own
        new_table = Columns.read(table[["x"]][row : row + 1], Dialect(), problem.dialect)
        assert new_table.read_numbers("x") == pytest.approx(expected[row])


def test_amounts_alone_show_the_decimal_mark(load_csv):
    text = "x;y\n" + "".join(f"{n}.000,50 €;{n % 7}\n" for n in N)
    np.testing.assert_array_equal(read_input(load_csv(text)), N * 1000 + 0.5)


def test_dotted_times_do_not_decide_the_date_order(load_csv, frame):
    problem = load_csv(frame.assign(day=["01/13/2024", "01/02/2024"] * 100, x=[f"{n % 24}.00.00" for n in N]))
    assert problem.dialect.day_first is False


@pytest.mark.parametrize(("first", "second"), [("%s kg", "%s lb"), ("$%s", "€%s"), ("%s cm", "%s m")])
def test_two_units_are_both_named(load_csv, frame, first, second):
    with pytest.raises(InputError) as caught:
        load_csv(frame.assign(x=insert([first % n for n in N], second % 2)))
    assert all(repr((unit % "").strip()) in str(caught.value) for unit in (first, second))


@pytest.mark.parametrize(
    ("values", "kind", "note_count"),
    [
        (np.resize(["1", "2", "3", "4+"], 200), "category", 1),
        (np.resize(["2", "3", "5more"], 200), "category", 1),
        (np.resize(["2", "4", "more"], 200), "category", 1),
        (insert(N % 60 + 250.5, "V57"), "category", 1),
        (insert(N * 97, pd.Series([f"B/7 {n}" for n in N])), "ignore", 1),
        ([f"{n % 40 + 1}{'ABCK'[n % 4]}" for n in N], "category", 0),
        (np.resize(["1st", "2nd", "3rd"], 200), "category", 0),
        (np.resize(["36 months", "60 months"], 200), "category", 0),
        ([f"{n % 23 + 1:02}.{n % 12 + 1:02}.21" for n in N], "date", 0),
    ],
)
def test_labels_that_contain_numbers(load_csv, frame, values, kind, note_count):
    problem = load_csv(frame.assign(x=values), data={"split": "random"})
    assert (problem.config.inputs["x"], len(problem.notes)) == (kind, note_count)


def test_hint_for_a_top_coded_column_works(load_csv, frame):
    table = frame.assign(x=["1", "2", "3", "4+"] * 50)
    (hint,) = parse_hints(load_csv(table).notes[0])
    assert read_input(load_csv(table, **hint))[:4].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("name", ["a", "y"])
@pytest.mark.parametrize(
    "values",
    [
        insert_once(N, "12x"),
        insert_once(N, "5k"),
        insert_once(N, "12+"),
        insert_once(N, "$12"),
        insert_once(N % 4, "oops"),
        insert_once(UNIFORM, "1O.5"),
        insert_once(UNIFORM, "1,5"),
        insert_once([f"{n} kg" for n in N], "150 lb"),
    ],
    ids=lambda values: values[5],
)
def test_typo_is_named_and_each_hint_works(load_csv, frame, name, values):
    table = frame.assign(**{name: values})
    with pytest.raises(InputError, match=re.escape(f"line 7, column {name!r}: {values[5]!r} is")) as caught:
        load_csv(table)
    settings = parse_hints(str(caught.value))
    assert len(settings) == (2 if name == "a" else 1)
    for setting in settings:
        assert len(load_csv(table, **setting).dataset.weights) == (200 if name == "a" else 199)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (UNIFORM * 12, -200),
        (UNIFORM * 46 - 2, -200),
        (N + 600, -200),
        (UNIFORM * 8 - 4, -999),
        (N * 5, 9999),
        (UNIFORM * 60, 999.9),
        (N % 5 + 1, 99),
        (N % 2, -9),
        (UNIFORM * 9, -1),
        (-N, 365243),
        (N, "unknown"),
        (N, "Varies with device"),
        (UNIFORM, "#DIV/0!"),
    ],
)
def test_missing_code_is_named_and_the_hint_keeps_it(load_csv, frame, values, code):
    table = frame.assign(x=insert(values, code))
    problem = load_csv(table)
    np.testing.assert_array_equal(np.isnan(read_input(problem)), IS_CODED)
    (note,) = problem.notes
    assert str(code) in note and "'x'" in note
    (hint,) = parse_hints(note)
    assert read_input(load_csv(table, **hint))[3] == (code if isinstance(code, str) else pytest.approx(code))


@pytest.mark.parametrize(
    "values",
    [
        insert(UNIFORM * 50 + 100, 0),
        np.minimum(N * 2, 999),
        np.maximum(UNIFORM * 40 - 20, -10),
        insert([41310, 34095, 27828, 25236, *(N[4:] * 25)], 99999),
        N % 11 - 2,
        N % 3 - 1,
        N % 100,
        np.resize([9, 19, 29, 99], 200),
        np.resize([101, 205, 310, 999], 200),
        np.resize([-10, -5, 0, 5, 10, 15, 20], 200),
        [-20, -10, *(UNIFORM[2:] * 30)],
    ],
)
def test_real_spikes_are_kept(load_csv, frame, values):
    problem = load_csv(frame.assign(x=values))
    assert not problem.notes and not np.isnan(read_input(problem)).any()


def test_code_that_is_certain_in_one_column_applies_to_a_single_cell_of_another(load_csv, frame):
    problem = load_csv(frame.assign(a=insert(frame["a"], 9999), x=insert_once(N * 8, 9999)))
    assert np.isnan(read_input(problem)[5])


def test_column_of_only_the_code_is_empty(load_csv, frame):
    assert load_csv(frame.assign(a=insert(frame["a"], -200), x=-200)).ignored_columns == {"x": "it is empty"}


def test_missing_word_among_dates(load_csv, frame):
    problem = load_csv(frame.assign(x=insert(["2024-01-05", "2024-02-07"] * 100, "unknown")))
    np.testing.assert_array_equal(np.isnan(read_input(problem)), IS_CODED)


def test_declared_number_with_few_values_takes_its_unit(load_csv, frame):
    problem = load_csv(frame.assign(x=["36 months", "60 months"] * 100), inputs={"x": "number"})
    assert read_input(problem)[:2].tolist() == [36, 60]


def test_float32_sentinel_matches_the_same_code_in_text(frame):
    problem = make_problem(frame.assign(x=insert(UNIFORM, 999.9).astype("float32")))
    np.testing.assert_array_equal(np.isnan(read_input(problem)), IS_CODED)
    assert np.isnan(
        Columns.read(pd.DataFrame({"x": ["999.9"]}), Dialect(), problem.dialect).read_numbers("x")
    )


@pytest.mark.parametrize(
    ("missing", "expected"),
    [([0, "?"], "xzc"), (0, "xz"), ({"X ": [0]}, "x"), ({"*": [0], "z": [], "c": "?"}, "xc"), ([], "")],
)
def test_declared_missing_codes(load_csv, frame, missing, expected):
    problem = load_csv(
        frame.assign(x=insert(N, "0.0"), z=insert(N, 0), c=insert(["p"] * 200, "?")),
        data={"missing": missing},
    )
    is_missing = {name: np.isnan(read_input(problem, name)[3]) for name in "xz"} | {
        "c": read_input(problem, "c")[3] == ""
    }
    assert "".join(name for name in "xzc" if is_missing[name]) == expected


def test_missing_codes_of_an_unknown_column_are_an_error(load_csv, frame):
    with pytest.raises(InputError, match="no column 'z'"):
        load_csv(frame, data={"missing": {"z": [0]}})


@pytest.mark.parametrize(
    "labels", [["NA", "yes", "no", "no"], ["NA", "poor", "good", "good"], ["NA", 0, 1, 1]]
)
def test_marker_in_a_class_target_is_named_and_the_hint_keeps_it(load_csv, frame, labels):
    table = frame.assign(z=labels * 50)
    assert load_csv(table, ["y", "z"]).notes == [
        "table.csv, line 2, column 'z': 'NA' counts as a missing label (50 such cells). "
        "To make it a class, give the head `kind: multiclass`."
    ]
    assert "NA" in load_csv(table, {"z": "multiclass"}).dataset.head_columns[0].labels


def test_ambiguous_marker_stays_a_class_and_the_hint_removes_it(load_csv, frame):
    table = frame.assign(y=["NA", "EU", "APAC", "LATAM"] * 50)
    (hint,) = parse_hints(load_csv(table).notes[0])
    assert load_csv(table, **hint).dataset.head_columns[0].labels == ("APAC", "EU", "LATAM")


@pytest.mark.parametrize(
    ("name", "values", "is_suggested"),
    [
        ("z", [101, 205, 310, 999], True),
        ("Cover_Type", [1, 2, 3, 4], True),
        ("z", [0, 1, 3, 5], False),
        ("z", [10, 20, 30, 40], False),
    ],
)
def test_multiclass_is_suggested_for_integer_codes(load_csv, frame, name, values, is_suggested):
    notes = load_csv(frame.assign(**{name: values * 50}), name).notes
    assert ["`kind: multiclass`" in note for note in notes] == [True] * is_suggested


def test_predict_applies_the_units_and_codes_of_training(frame, tmp_path):
    table = frame.assign(
        a=insert(frame["a"], -999), b=[f"{b} kg" for b in frame["b"]], y=insert(frame["y"], -999)
    )
    space = {"data": {"validation": 0.2}, "heads": "y", "space": QUICK_SPACE, "search": {"finals": False}}
    run = run_in_process(space, tmp_path / "run", data=table, trials=1)
    coded = paretune.predict(run, pd.DataFrame({"a": [-999, 0.5], "b": ["0.5 kg", "0.25kg"]}))
    clean = paretune.predict(run, pd.DataFrame({"a": [None, 0.5], "b": [0.5, 0.25]}))
    pd.testing.assert_frame_equal(coded, clean)
    assert (clean["y"] > 0).all()
    with pytest.raises(InputError, match="is in 'lb', but the column is in 'kg'"):
        paretune.predict(run, pd.DataFrame({"a": [0.5], "b": ["1 lb"]}))
