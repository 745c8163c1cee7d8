from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paretune.config.loading import parse_config
from paretune.data.dataset import Dataset, Split
from paretune.data.problem import load_problem
from paretune.errors import InputError

SEARCH = Split("search")


def get_parts(dataset, split=SEARCH):
    """The table's rows that train, validate and test."""
    parts = (dataset.get_training_rows(split), dataset.get_validation_rows(split), dataset.test_rows)
    return [dataset.source_rows[rows] for rows in parts]


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.integers(0, 999),
    st.integers(60, 200),
    st.sampled_from([0, 0.1, 0.3]),
    st.sampled_from([{}, {"folds": 3}, {"validation": 0.25}, {"split": "order"}, {"order_by": "t"}]),
    st.sampled_from([None, "g"]),
)
def test_groups_and_duplicates_stay_in_one_part(seed, row_count, test, split_options, group):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.random(row_count), "y": rng.choice(list("abc"), row_count)})
    table = pd.concat([table, table[:8]], ignore_index=True)
    table["g"], table["t"] = rng.permutation(row_count + 8) // 2, rng.random(row_count + 8)
    data = {"test": test, "group": group} | split_options
    config = parse_config({"data": data, "heads": "y", "inputs": ["x"], "search": {"seed": seed}})
    problem = load_problem(config, Path(), table)
    for stage in ("search", "finals"):
        splits = [get_parts(problem.dataset, split) for split in problem.dataset.get_splits(stage)]
        for parts in splits:
            assert sorted(np.concatenate(parts)) == list(table.index)
            for column in {"x", group or "x"}:
                assert sum(table[column][part].nunique() for part in parts) == table[column].nunique()
            assert len(parts[2]) / len(table) == pytest.approx(test, abs=0.06)
        if problem.config.data.folds:
            validated = np.concatenate([parts[1] for parts in splits])
            assert sorted([*validated, *splits[0][2]]) == list(table.index)


def test_seed_determines_the_split(load_csv, frame):
    first, repeated, other = (
        get_parts(load_csv(frame, search={"seed": seed}).dataset)[2] for seed in (1, 1, 2)
    )
    assert first.tolist() == repeated.tolist() != other.tolist()


def test_classes_keep_their_proportions_in_a_sorted_table(load_csv, frame):
    frame["y"] = ["rare"] * 25 + ["common"] * 175
    dataset = load_csv(frame).dataset
    for split in dataset.get_splits("search"):
        assert [np.sum(part < 25) for part in get_parts(dataset, split)] == pytest.approx([16, 4, 5], abs=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_class_with_a_single_row_trains(load_csv, frame, seed):
    frame["y"] = ["alone", *np.resize(["p", "q"], 199)]
    assert 0 in get_parts(load_csv(frame, data={"validation": 0.2}, search={"seed": seed}).dataset)[0]


def test_row_order(load_csv, frame):
    parts = get_parts(load_csv(frame, data={"split": "order"}).dataset)
    assert [(part.min(), part.max()) for part in parts] == [(0, 127), (128, 159), (160, 199)]


def test_time_order_keeps_a_day_on_one_side(load_csv, frame):
    days = np.random.default_rng(0).integers(60, size=200)
    frame["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d.%m.%Y")
    problem = load_csv(frame, data={"order_by": "day"})
    for stage in ("search", "finals"):
        training, validation, test = (days[part] for part in get_parts(problem.dataset, Split(stage)))
        assert training.max() < validation.min() and validation.max() < test.min()
    assert "day" in problem.ignored_columns


def test_separate_files_and_the_rows_that_recur_in_them(load_csv, frame, tmp_path):
    frame[98:150].to_csv(tmp_path / "v.csv", index=False)
    frame[150:][["y", "b", "a"]].to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    problem = load_csv(frame[:100], data={"validation_path": "v.csv", "test_path": "t.csv"})
    assert [len(part) for part in get_parts(problem.dataset)] == [98, 52, 50]
    assert "Left out 2 rows that recur in a held-out file." in problem.notes
    np.testing.assert_array_equal(problem.dataset.targets["y"][150:, 0], frame["y"][150:])


def test_a_validation_file_gives_no_test_rows(load_csv, frame, tmp_path):
    frame[100:].to_csv(tmp_path / "v.csv", index=False)
    dataset = load_csv(frame[:100], data={"validation_path": "v.csv"}).dataset
    assert [len(part) for part in get_parts(dataset)] == [80, 100, 20]


@pytest.mark.parametrize(
    ("groups", "message"),
    [(["p"] * 200, "Too few rows"), (["p", "q", "r", ""] * 50, "line 5.*needs a group")],
)
def test_groups_that_cannot_be_split(load_csv, frame, groups, message):
    with pytest.raises(InputError, match=message):
        load_csv(frame.assign(g=groups), data={"group": "g"})


def test_dataset_round_trips_through_parquet(load_csv, frame, tmp_path):
    frame["colour"], frame["labels"] = ["red", "", "007", "red"] * 50, ["p|q", "", "q", "r"] * 50
    dataset = load_csv(frame, ["y", "labels"]).dataset
    (tmp_path / "rows.parquet").write_bytes(dataset.to_parquet())
    repeated = Dataset.from_parquet(tmp_path / "rows.parquet", dataset.input_columns, dataset.head_columns)
    for name in ("inputs", "targets", "weights", "groups", "parts", "source_rows"):
        np.testing.assert_equal(getattr(repeated, name), getattr(dataset, name))


def test_a_table_simulated_with_the_same_seed_is_split_without_bias(load_csv, frame):
    dataset = load_csv(frame).dataset  # both the frame and the search use the seed 0
    tested = dataset.inputs["a"][dataset.test_rows]
    assert tested.min() < 0.2 and tested.max() > 0.8


@pytest.mark.parametrize("data", [{}, {"validation": 0.1}, {"group": "g"}])
@pytest.mark.parametrize("seed", range(4))
def test_rare_class_of_every_head_is_in_each_validation_part(load_csv, frame, data, seed):
    rng = np.random.default_rng(seed)
    frame["g"], frame["many"] = frame.index // 2, rng.choice(list("abcdefghijkl"), 200)
    for name, (common, rare) in {"p": ("no", "yes"), "q": ("no", "yes"), "tags": ("s|t", "s|u")}.items():
        frame[name] = np.where(frame.index.isin(2 * rng.choice(100, 6, replace=False)), rare, common)
    dataset = load_csv(frame, ["many", "p", "q", "tags"], data, search={"seed": seed}).dataset
    for split in (*dataset.get_splits("search"), *dataset.get_splits("finals")):
        for rows in get_parts(dataset, split)[:2]:
            assert frame.loc[rows, ["p", "q", "tags"]].nunique().tolist() == [2, 2, 2]
