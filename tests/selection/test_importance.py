"""Permutation importance: in a run's files, against a direct computation, and under a time limit."""

import keras
import numpy as np
import pandas as pd
import pytest
from problems import make_problem
from running import QUICK_SPACE, run_in_process

from paretune.metrics.scoring import Scorer
from paretune.training.importance import measure_importance
from paretune.training.jobs import ImportanceRequest

SPACE = {
    "heads": {"y": "regression", "kind": {"kind": "binary", "objective": "auc"}},
    "space": QUICK_SPACE | {"learning_rate": 0.02, "batch_size": 32, "numeric_encoding": "standard"},
}


def make_table(row_count=500):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["=signal", "noise"])
    table["site"] = rng.choice(["north", "south"], row_count)
    is_positive = (table.site == "north") ^ (rng.random(row_count) < 0.1)
    return table.assign(
        y=5 * table["=signal"] + rng.normal(size=row_count), kind=np.where(is_positive, "yes", "no")
    )


@pytest.mark.parametrize(("options", "held_out"), [({"finals": False}, "test"), ({"test": 0}, "validation")])
def test_each_head_depends_on_its_own_input(tmp_path, options, held_out):
    run = run_in_process(SPACE, tmp_path, data=make_table(), trials=2, validation=0.25, **options)
    table = pd.read_csv(tmp_path / "importance.csv")
    assert list(table) == ["head", "input", "importance", "standard_error"]
    assert len(table) == 6
    for head, expected in [("y", "'=signal"), ("kind", "site")]:
        first, *others = table[table["head"] == head].itertuples()
        assert first.input == expected
        assert first.importance > 3 * first.standard_error > 0
        assert all(abs(other.importance) < 0.2 * first.importance for other in others)
    importance = run.saved_front.recommended.importance
    assert importance.held_out == held_out
    assert importance.heads["y"]["=signal"].importance == pytest.approx(table.importance[0])


@pytest.fixture(scope="module")
def wide_problem():
    """A model that computes the target exactly from two of 1,200 packed columns."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 1200)).astype(np.float32)).add_prefix("x")
    dataset = make_problem(table.assign(y=3 * table.x900 + table.x1100), data={"test": 0.5}).dataset
    kernel = np.zeros((1200, 1), np.float32)
    kernel[[900, 1100], 0] = 3, 1
    numbers, dense = keras.Input((1200,), name="numbers"), keras.layers.Dense(1, use_bias=False)
    model = keras.Model({"numbers": numbers}, {"y": dense(numbers)})
    dense.set_weights([kernel])
    return model, Scorer(dataset, [], {}), ImportanceRequest(dataset.test_rows, {}, 0)


def test_many_classes_leave_room_for_every_column_in_the_first_batch():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(4500, 10))).add_prefix("x")
    dataset = make_problem(
        table.assign(y=[f"c{row % 1500}" for row in range(4500)]), {"y": "multiclass"}
    ).dataset
    inputs = {name: keras.Input((1,), name=name) for name in table}
    features = keras.ops.concatenate(list(inputs.values()), axis=1)
    model = keras.Model(inputs, {"y": keras.layers.Dense(1500, "softmax")(features)})
    request = ImportanceRequest(dataset.test_rows, {}, 0)
    assert list(measure_importance(model, Scorer(dataset, [], {}), request, 0).by_column) == list(table)


def test_without_time_a_wide_table_gets_its_strongest_columns_measured(wide_problem):
    result = measure_importance(*wide_problem, seconds_left=0)
    assert list(result.by_column)[:2] == ["x900", "x1100"]
    assert len(result.by_column) < 100
    mean_distance = 2 / np.sqrt(np.pi)  # between two standard normal values
    for name, slope in [("x900", 3), ("x1100", 1)]:
        importance, standard_error = result.by_column.pop(name)["y"]
        assert importance == pytest.approx(slope * mean_distance, rel=0.15)
        deviation = slope * np.sqrt(2 - mean_distance**2)
        assert standard_error == pytest.approx(deviation / np.sqrt(result.row_count), rel=0.4)
    assert all(abs(by_head["y"][0]) < 1e-5 for by_head in result.by_column.values())
