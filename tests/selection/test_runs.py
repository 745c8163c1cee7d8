"""Whole searches in this process: unbiased scores, re-evaluation, constraints and resuming."""

import numpy as np
import pandas as pd
import pytest
from running import QUICK_SPACE, run_in_process

import paretune
from paretune.data.examples import make_example_table
from paretune.storage.lock import lock_directory

TABLE = make_example_table("mixed")[:500]
SPACE = {
    "data": {"folds": 3},
    "heads": ["faulty", "amount"],
    "space": QUICK_SPACE | {"activation": "relu", "dropout": 0},
}


def search(out, table=TABLE, space=SPACE, **options):
    return run_in_process(space, out, data=table, **{"trials": 5} | options)


def get_selections(run):
    front = run.front
    return run.trials.drop(columns="seconds"), front[[name for name in front if not name.startswith("test")]]


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    return search(tmp_path_factory.mktemp("run"), split="order", validation=0.25)


def test_test_rows_take_part_in_no_choice_and_a_seed_repeats(finished_run, tmp_path):
    changed = TABLE.copy()
    changed.loc[400:, ["sensor_0", "amount"]] *= -1.5
    other = search(tmp_path, changed, split="order", validation=0.25)
    for expected, actual in zip(get_selections(finished_run), get_selections(other), strict=True):
        pd.testing.assert_frame_equal(expected, actual)
    pd.testing.assert_frame_equal(paretune.predict(finished_run, TABLE), paretune.predict(other, TABLE))
    assert (other.front["test/amount/mae"] > 3 * finished_run.front["test/amount/mae"]).all()


def test_reevaluation_rescores_refits_and_builds_an_ensemble(finished_run):
    *singles, ensemble = finished_run.cards
    assert ensemble.name == "ensemble"
    assert ensemble.parameters > max(finished_run.records[number].parameters for number in ensemble.trials)
    assert sum(card.recommended for card in finished_run.cards) == 1
    for card in singles:
        assert card.validation != finished_run.records[int(card.name)].validation
        assert card.trained_on == "all 400 rows but the test rows"
        assert card.test_standard_errors["amount/mae"] > 0


def test_without_finals_the_front_is_the_trials_that_nothing_dominates(tmp_path):
    run = search(tmp_path, trials=12, finals=False, costs="parameters", test=0)
    trials = run.trials.query("state == 'complete'")
    points = trials[["val/faulty/log_loss", "val/amount/mae", "parameters"]].to_numpy()
    is_dominated = [((points <= point).all(1) & (points < point).any(1)).any() for point in points]
    assert set(run.front.trial) == set(trials.trial[~np.array(is_dominated)])
    assert not [name for name in run.front if name.startswith("test")]


def test_limits_on_a_metric_and_on_latency(tmp_path):
    run = search(tmp_path, trials=2, limits=["faulty.recall>=0.9", "latency_ms<=1000"], finals=False)
    assert (run.front["val/faulty/recall"] >= 0.9).all()
    assert (run.front.latency_ms > 0).all()
    assert all(card.thresholds["faulty"] < 0.5 for card in run.cards)


def test_diverging_trial_is_recorded_as_such(tmp_path):
    space = SPACE | {"space": SPACE["space"] | {"learning_rate": [0.01, 1e30], "trunk_width": 8}}
    run = search(tmp_path, space=space, sampler="grid", finals=False)
    assert dict(zip(run.trials["hp/learning_rate"], run.trials.state, strict=True)) == {
        0.01: "complete",
        1e30: "diverged",
    }


def test_more_trials_extend_a_run_and_other_changes_are_refused(tmp_path):
    first = search(tmp_path, trials=2, finals=False)
    modification_time = (tmp_path / "front.json").stat().st_mtime_ns
    search(tmp_path, trials=2, finals=False)
    assert (tmp_path / "front.json").stat().st_mtime_ns == modification_time
    with pytest.raises(paretune.InputError, match="the column 'sensor_3' has changed"):
        search(tmp_path, TABLE.assign(sensor_3=TABLE.sensor_3 + 1), finals=False)
    with pytest.raises(paretune.InputError, match=r"space\.epochs was 8 and is now 9"):
        search(tmp_path, space=SPACE | {"space": SPACE["space"] | {"epochs": 9}}, finals=False)
    with lock_directory(tmp_path), pytest.raises(paretune.InputError, match="Another paretune process"):
        search(tmp_path, finals=False)
    extended = search(tmp_path, trials=4, finals=False)
    assert extended.records[:2] == first.records
    assert (len(extended.records), extended.saved_front.trial_count) == (4, 4)


def test_foreign_directory_is_not_modified(tmp_path):
    (tmp_path / "trials.csv").write_text("mine")
    with pytest.raises(paretune.InputError, match="not a run directory"):
        search(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("trials.csv", "mine")]


def test_trial_longer_than_the_time_still_leaves_a_model(tmp_path):
    run = search(
        tmp_path, space=SPACE | {"space": SPACE["space"] | {"epochs": 1_000_000}}, trials=None, time=3
    )
    assert set(run.trials.state) == {"stopped"}
    assert paretune.predict(run, TABLE).amount.notna().all()


def test_sixteen_heads_keep_a_bounded_front_with_each_heads_best(tmp_path):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(200, 4))
    heads = pd.DataFrame(inputs @ rng.normal(size=(4, 16)) + rng.normal(size=(200, 16))).add_prefix("y")
    space = SPACE | {"data": {"validation": 0.3}, "heads": list(heads)}
    run = search(tmp_path, heads.join(pd.DataFrame(inputs).add_prefix("x")), space, trials=6, finals=False)
    keys = [f"val/{head}/mae" for head in heads]
    assert list(run.front[keys].min()) == list(run.trials.query("state == 'complete'")[keys].min())
