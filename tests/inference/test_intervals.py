"""Conformal intervals: their coverage, their adaptation to the row, and `predict(interval=)`."""

import numpy as np
import pandas as pd
import pytest
from problems import make_problem
from running import QUICK_SPACE, run_in_process

import paretune
from paretune.errors import InputError
from paretune.metrics.predictions import Predictions
from paretune.selection.intervals import fit_intervals


def make_table(row_count, seed=0):
    """The noise of `y` grows with `spread`, and is larger at one site. Neither moves its mean."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(size=(row_count, 2)), columns=["x", "spread"])
    table["site"] = rng.choice(["a", "b", "c"], row_count)
    deviation = (0.2 + 2 * table.spread) * np.where(table.site == "c", 2.5, 1)
    return table.assign(
        y=10 * table.x + deviation * rng.normal(size=row_count),
        count=np.maximum(rng.normal(4 * table.x - 1), 0),
        sold=np.where(table.x + rng.normal(0, 0.3, row_count) > 0.5, "yes", "no"),
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    space = {
        "heads": ["y", "count", "sold"],
        "space": QUICK_SPACE | {"learning_rate": 0.02, "batch_size": 64},
    }
    directory = tmp_path_factory.mktemp("run")
    return run_in_process(space, directory, data=make_table(3000), trials=1, finals=False, validation=0.5)


@pytest.fixture
def export_directory(run, tmp_path):
    paretune.export(run, out=tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("level", [0.62, 0.9])
def test_intervals_cover_new_rows_of_low_and_high_noise(export_directory, level):
    table = make_table(6000, seed=1)
    frame = paretune.predict(export_directory, table, interval=level, quiet=True)
    assert [name for name in frame if name.endswith("er")] == [
        "y/lower",
        "y/upper",
        "count/lower",
        "count/upper",
    ]
    is_covered, widths = (
        table.y.between(frame["y/lower"], frame["y/upper"]),
        frame["y/upper"] - frame["y/lower"],
    )
    assert is_covered.mean() == pytest.approx(level, abs=0.03)
    is_quiet, is_noisy = (
        (table.spread < 0.3) & (table.site != "c"),
        (table.spread > 0.7) & (table.site == "c"),
    )
    assert widths[is_noisy].mean() > 3 * widths[is_quiet].mean()
    assert [is_covered[rows].mean() for rows in (is_quiet, is_noisy)] == pytest.approx([level] * 2, abs=0.15)
    assert frame["count/lower"].min() == 0
    assert frame.y.between(frame["y/lower"], frame["y/upper"]).all()


def test_interval_widens_outside_the_training_range_and_accepts_empty_cells(run):
    table = pd.DataFrame({"x": 0.5, "spread": [1, 4, np.nan], "site": ["a", "a", "unseen"]})
    frame = paretune.predict(run, table, interval=0.9, quiet=True)
    inside, outside, empty = frame["y/upper"] - frame["y/lower"]
    assert outside > 3 * inside > 0
    assert 0 < empty < outside


@pytest.mark.parametrize(("level", "message"), [(90, "between 0 and 1"), (0.9999, "highest level")])
def test_unsupported_level_is_refused(run, level, message):
    with pytest.raises(InputError, match=message):
        paretune.predict(run, make_table(3), interval=level)


def test_unrelated_inputs_do_not_narrow_the_intervals_and_test_rows_only_measure():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(5000, 60))).add_prefix("x").assign(y=rng.standard_t(3, 5000))
    dataset = make_problem(table, data={"test": 0.8}).dataset

    def predict_constant(rows, value):
        return Predictions(rows, {"y": np.full((len(rows), 1), value)})

    validation = predict_constant(np.arange(dataset.non_test_row_count), 0.0)
    model, shifted = (
        fit_intervals(dataset, validation, predict_constant(dataset.test_rows, v))["y"] for v in (0.0, 9.0)
    )
    assert model.test_coverage[0.9].fraction == pytest.approx(0.9, abs=0.03)
    assert shifted.test_coverage[0.9].fraction < 0.1
    assert (shifted.quantiles, shifted.scale_terms) == (model.quantiles, model.scale_terms)


def test_errors_that_a_group_shares_select_no_scale_term():
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(30), 100)
    table = pd.DataFrame(rng.normal(size=(30, 5))[subjects] + rng.normal(0, 0.01, (3000, 5))).add_prefix("x")
    table = table.assign(subject=subjects, y=rng.normal(size=30)[subjects] + rng.normal(0, 0.05, 3000))
    dataset = make_problem(table, data={"group": "subject"}).dataset
    validation, test = (
        Predictions(rows, {"y": np.zeros((len(rows), 1))})
        for rows in (np.arange(dataset.non_test_row_count), dataset.test_rows)
    )
    assert fit_intervals(dataset, validation, test)["y"].scale_terms == []
