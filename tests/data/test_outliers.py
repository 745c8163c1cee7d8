import numpy as np
import pytest


@pytest.fixture
def held_out_row(load_csv, frame):
    dataset = load_csv(frame).dataset
    return dataset.source_rows[dataset.test_rows[0]]


def replace_value(frame, column, row, value=6366):
    return frame.assign(**{column: frame[column].mask(frame.index == row, value)})


def test_target_outlier_is_masked_unless_kept(load_csv, frame):
    row = load_csv(frame).dataset.source_rows[0]
    table = replace_value(frame, "y", row)
    problem = load_csv(table)
    assert f"line {row + 2}, column 'y': 6366" in problem.notes[0] and "`outliers: keep`" in problem.notes[0]
    assert problem.dataset.targets["y"].max() < 44 and problem.test_outliers == {}
    assert load_csv(table, {"y": {"outliers": "keep"}}).dataset.targets["y"].max() == 6366


def test_test_outlier_is_named_and_scored(load_csv, frame, held_out_row):
    problem = load_csv(replace_value(frame, "y", held_out_row))
    (row,) = problem.test_outliers["y"]
    assert row in problem.dataset.test_rows and problem.dataset.targets["y"][row, 0] == 6366
    (note,) = problem.notes
    assert f"line {held_out_row + 2}, column 'y': 6366" in note


def test_test_labels_do_not_affect_the_masking(load_csv, frame, held_out_row):
    row = load_csv(frame).dataset.source_rows[0]
    dataset = load_csv(replace_value(replace_value(frame, "y", row), "y", held_out_row, 3000)).dataset
    assert row not in dataset.source_rows and dataset.targets["y"].max() == 3000


def test_input_outlier_is_named_and_kept(load_csv, frame):
    problem = load_csv(replace_value(frame, "a", 5))
    assert "line 7, column 'a': 6366" in problem.notes[0]
    assert problem.dataset.inputs["a"].max() == 6366


def test_long_tail_has_no_outliers(load_csv, frame):
    assert load_csv(frame.assign(y=np.random.default_rng(0).lognormal(0, 2, 200))).notes == []
