"""Inputs that copy a target, and splits that leak through a subject or a time."""

import numpy as np
import pandas as pd
import pytest
from problems import make_problem

from paretune.data import builder

ROW_COUNT = 400
DAYS = pd.date_range("2023-01-01", periods=ROW_COUNT)


def make_subject_table(effect, seed=0):
    """20 subjects, each with an age that identifies it."""
    rng = np.random.default_rng(seed)
    subjects, x = rng.integers(20, size=ROW_COUNT), rng.normal(size=ROW_COUNT)
    y = x + effect * rng.normal(size=20)[subjects] + rng.normal(0, 0.3, ROW_COUNT)
    return pd.DataFrame({"subject#": subjects, "age": rng.uniform(20, 80, 20)[subjects], "x": x, "y": y})


def make_series_table(effect, seed=0):
    """A random walk over days."""
    x, steps, noise = np.random.default_rng(seed).normal(size=(3, ROW_COUNT))
    return pd.DataFrame({"day": DAYS, "x": x, "y": x + effect * steps.cumsum() + 0.3 * noise})


def get_test_rows(problem):
    return problem.dataset.source_rows[problem.dataset.test_rows]


@pytest.mark.parametrize(
    ("target", "make_copy"),
    [
        ("y", lambda table: table["y"]),
        ("y", lambda table: (table["y"] * -2.2).round(2)),
        ("y", lambda table: np.log(table["y"]).mask(table.index % 4 == 0)),
        ("left", lambda table: (table["left"] == "yes").astype(int)),
        ("left", lambda table: np.where(table["left"] == "no", "", np.resize(["moved", "quit"], 200))),
    ],
)
def test_copy_of_a_target_is_named_and_the_hint_removes_it(frame, target, make_copy):
    table = frame.assign(left=np.where(frame["b"] > 0.6, "yes", "no"))
    table["c"] = make_copy(table)
    (note,) = make_problem(table, ["y", "left"]).notes
    assert note.startswith(f"Warning: The input 'c' is a copy of the target {target!r}")
    assert "`inputs: {c: ignore}`" in note
    assert make_problem(table, ["y", "left"], inputs={"c": "ignore"}).notes == []


def test_labels_that_spell_an_integer_target_are_a_copy(frame):
    stars = (frame["a"] * 3).astype(int)
    (note,) = make_problem(frame.assign(y=stars, c=np.array(["poor", "fair", "good"])[stars])).notes
    assert "'c' is a copy of the target 'y'" in note


def test_strong_predictor_and_sole_input_are_not_copies(frame):
    assert make_problem(frame.assign(y=frame["a"] + frame["b"] / 20)).notes == []
    assert make_problem(frame[["a"]].assign(y=frame["a"] + 10)).notes == []


@pytest.mark.parametrize("name", ["subject#", "PatientID", "site"])
@pytest.mark.parametrize("is_binary", [False, True])
def test_leaking_subject_becomes_the_group(name, is_binary):
    table = make_subject_table(2).rename(columns={"subject#": name})
    table[name] = table[name].map("S{:02}".format) if name == "site" else table[name]
    problem = make_problem(table.assign(y=table["y"] > 0) if is_binary else table)
    assert problem.config.data.group == name and name in problem.ignored_columns
    is_test = table.index.isin(get_test_rows(problem))
    assert not set(table[name][is_test]) & set(table[name][~is_test])
    assert f"leaks through {name!r}" in problem.notes[0] and "`data: {split: random}`" in problem.notes[0]


def test_leaking_date_orders_the_split_and_stays_an_input():
    table = make_series_table(0.5).sample(frac=1, random_state=0, ignore_index=True)
    problem = make_problem(table)
    assert (problem.config.data.split, problem.config.data.order_by) == ("order", "day")
    assert table["day"][get_test_rows(problem)].min() == DAYS[320] and "day" in problem.dataset.inputs


def test_calendar_columns_give_a_split_in_row_order():
    problem = make_problem(make_series_table(0.5).assign(day=DAYS.day, month=DAYS.month, year=DAYS.year))
    assert get_test_rows(problem).tolist() == list(range(320, 400))


@pytest.mark.parametrize("make_table", [make_subject_table, make_series_table])
def test_split_stays_random_without_a_leak_or_on_request(make_table):
    problems = [make_problem(make_table(0, seed)) for seed in range(3)]
    for problem in (*problems, make_problem(make_table(2), data={"split": "random"})):
        data = problem.config.data
        assert (data.split, data.group, data.order_by, problem.notes) == ("random", None, None, [])


def test_duplicate_rows_are_not_a_leak():
    assert make_problem(pd.concat([make_series_table(0)] * 2)).config.data.split == "random"


def test_resolved_config_repeats_the_split():
    table = make_subject_table(2)
    table["subject#"] = table["subject#"].mask(table.index < 3)
    problem = make_problem(table)
    document = problem.config.model_dump(exclude_none=True)
    repeated = make_problem(table, document["heads"], document["data"], inputs=document["inputs"])
    assert repeated.config.data.group == "subject#" and not repeated.config.data.is_split_automatic
    np.testing.assert_array_equal(repeated.dataset.parts, problem.dataset.parts)


def test_leak_test_ignores_test_labels():
    table = make_subject_table(2)
    rows = get_test_rows(make_problem(table, data={"split": "random"}))
    changed = table.assign(y=table["y"].mask(table.index.isin(rows), table["y"] * -3))
    assert make_problem(changed).notes == make_problem(table).notes


def test_table_without_candidates_fits_no_model(frame, monkeypatch):
    monkeypatch.setattr(builder, "measure_leakage", None)
    table = frame.assign(
        category_id=frame.index % 9,
        year_built=frame.index // 4,
        device=[*"abcdefghij"] * 20,
        customers=frame.index % 30,
    )
    assert make_problem(table).config.data.split == "random"


def test_explicit_folds_are_kept_with_a_hint():
    problem = make_problem(make_series_table(0.5), data={"folds": 3})
    assert problem.config.data.folds == 3
    assert problem.notes[0].startswith("Warning: ") and "Remove data.folds" in problem.notes[0]


@pytest.mark.parametrize("data", [{}, {"group": "subject#"}])
def test_groups_shared_with_the_test_file_are_reported(load_csv, tmp_path, data):
    table = make_subject_table(2)
    table[300:].to_csv(tmp_path / "test.csv", index=False)
    (note,) = load_csv(table[:300], data=data | {"test_path": "test.csv"}).notes
    assert "The test table shares 20 of its 20 groups of 'subject#'" in note
