"""Several files as one table, held-out tables, and changes of the table between runs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import make_problem

from paretune.config.loading import parse_config
from paretune.data.dataset import Split
from paretune.data.problem import describe_table_changes, load_problem
from paretune.errors import InputError


def load_files(directory, **data):
    return load_problem(parse_config({"data": data, "heads": "y"}), directory)


def count_rows(problem):
    dataset, split = problem.dataset, Split("search")
    return (
        len(dataset.get_training_rows(split)),
        len(dataset.get_validation_rows(split)),
        len(dataset.test_rows),
    )


@pytest.mark.parametrize("path", ["part*.csv", ["part1.csv", "part?.csv", "part10.csv"]])
def test_several_files_equal_one_table(load_csv, frame, tmp_path, path):
    table = frame.assign(rooms=[1, 2] * 50 + ["3+", 2] * 50, late=[""] * 60 + list(frame["a"][60:]))
    table[:60].to_csv(tmp_path / "part1.csv", index=False)
    table[60:130].iloc[:, ::-1].to_csv(tmp_path / "part2.csv", index=False, sep="\t")
    table[130:].to_csv(tmp_path / "part10.csv", index=False)
    problem, expected = load_files(tmp_path, path=path), load_csv(table)
    assert problem.table == "part1.csv and 2 more"
    for name in ("inputs", "targets", "parts"):
        np.testing.assert_equal(getattr(problem.dataset, name), getattr(expected.dataset, name))


def test_file_errors_name_the_file(frame, tmp_path):
    frame.to_csv(tmp_path / "a[1].csv", index=False)
    frame.drop(columns="b").to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(InputError, match=r"b\.csv has no column 'b'"):
        load_files(tmp_path, path=["a[1].csv", "b.csv"])
    with pytest.raises(InputError, match=r"No file matches .*c\*\.csv"):
        load_files(tmp_path, path="c*.csv")


def test_in_memory_held_out_tables(frame):
    images = np.random.default_rng(0).random((200, 2, 2), np.float32)
    training, validation, test = (
        {"image": images[rows], "y": frame["y"].to_numpy()[rows]}
        for rows in np.split(np.arange(200), [120, 150])
    )
    config = parse_config({"data": {}, "heads": "y"})
    problem = load_problem(config, Path(), training, test_table=test, validation_table=validation)
    assert count_rows(problem) == (120, 30, 50)
    np.testing.assert_array_equal(problem.dataset.inputs["image"], images)
    with pytest.raises(InputError, match="The test table has no column 'b'"):
        load_problem(config, Path(), frame[:150], test_table=frame[150:].drop(columns="b"))


@pytest.mark.parametrize(
    ("training", "validation", "test", "expected"),
    [
        (slice(200), None, slice(200), (128, 32, 40)),
        (slice(150), None, slice(200), (120, 30, 50)),
        (slice(200), None, slice(150, 200), (120, 30, 50)),
        (slice(200), slice(200), None, (128, 32, 40)),
        (slice(150), slice(150, 200), slice(150, 200), (120, 30, 50)),
        (slice(200), slice(200), slice(200), (128, 32, 40)),
    ],
)
def test_overlapping_files_give_disjoint_parts(frame, tmp_path, training, validation, test, expected):
    paths = {}
    for key, rows in (("path", training), ("validation_path", validation), ("test_path", test)):
        if rows:
            paths[key] = f"{key}.csv"
            frame[rows].to_csv(tmp_path / paths[key], index=False)
    problem = load_files(tmp_path, **paths)
    assert (
        count_rows(problem) == expected
        and len(np.unique(problem.dataset.inputs["a"] + problem.dataset.inputs["b"] * 1j)) == 200
    )
    assert any("recur" in note for note in problem.notes)
    assert describe_table_changes(problem, problem.dataset, problem.config) == []
    parse_config(problem.config.model_dump(exclude_none=True))


@pytest.fixture
def coded_table(frame):
    """A table with a sentinel, times of day, a label NA, an outlier and a subject that leaks."""
    subjects = frame.index // 10
    return frame.assign(
        subject=subjects,
        a=frame["a"].mask(frame.index % 9 == 0, -999),
        clock=[f"{row % 24:02}:30" for row in frame.index],
        y=(frame["y"] + subjects * 7 % 20 * 9).mask(frame.index == 5, 1e6),
        grade=["NA", "poor", "good", "good"] * 50,
    )


@pytest.fixture(params=["format 1", "current"])
def stored(request, coded_table):
    """The dataset and the config of a run on `coded_table`."""
    if request.param == "current":
        problem = make_problem(coded_table, ["y", "grade"])
        assert problem.config.data.group == "subject"
        return problem.dataset, problem.config
    # Format 1 detected no codes, units or leaks, and masked outliers in test rows too.
    problem = make_problem(
        coded_table, ["y", "grade"], {"missing": [], "split": "random"}, inputs={"clock": "category"}
    )
    targets = problem.dataset.targets | {
        "y": np.where(problem.dataset.targets["y"] == 1e6, np.nan, problem.dataset.targets["y"])
    }
    data = problem.config.data.model_copy(update={"missing": None})
    return replace(problem.dataset, targets=targets), problem.config.model_copy(update={"data": data})


def test_unchanged_table_resumes_and_a_changed_one_does_not(coded_table, stored):
    def describe_changes(table):
        return describe_table_changes(make_problem(table, ["y", "grade"], {"split": "random"}), *stored)

    assert describe_changes(coded_table) == []
    for name, value in {"a": 0.5, "y": 20.0, "clock": "23:59", "grade": "poor", "subject": 7}.items():
        changed = coded_table.assign(**{name: coded_table[name].mask(coded_table.index == 0, value)})
        assert describe_changes(changed) == [f"the column {name!r} has changed"]
    corrected = coded_table.assign(y=coded_table["y"].replace(1e6, 20.0))
    assert describe_changes(corrected) == ["the column 'y' has changed"]
    assert describe_changes(coded_table.drop(columns="b")) == ["the column 'b' is gone"]
    assert describe_changes(coded_table.assign(c=coded_table["b"])) == ["the column 'c' is new"]
    assert describe_changes(coded_table[:-1]) == ["the table had 200 rows and now has 199"]
    assert describe_changes(pd.concat([coded_table, coded_table[:2]])) == [
        "the table had 200 rows and now has 202"
    ]
