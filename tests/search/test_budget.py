"""The time policy, on a clock that the test sets."""

import math
from types import SimpleNamespace

import pytest

from paretune.config.schema import SearchConfig
from paretune.search.budget import Budget, TimePolicy

HEAD = SimpleNamespace(labels=())
INFO = SimpleNamespace(
    heads=[HEAD, HEAD], inputs=[], row_counts={"training": 800, "validation": 200, "test": 250}
)


def make_policy(seconds, elapsed=0, reevaluates=True):
    return TimePolicy(Budget(0, seconds=seconds, clock=lambda: elapsed), INFO, 1, reevaluates=reevaluates)


def make_trial(seconds, state="complete"):
    return SimpleNamespace(number=0, seconds=seconds, best_epoch=10, epochs=10, state=state)


def get_search_seconds(policy, trial):
    return policy.get_search_seconds_left([trial], front_size=1, reevaluation_count=8)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, (100, 180)), ({"trials": 5}, (5, math.inf)), ({"time": "1m"}, (math.inf, 60))],
)
def test_default_limits_apply_only_without_any(options, expected):
    budget = Budget.from_config(SearchConfig(**options), 0)
    assert (budget.trial_limit, budget.seconds) == expected


def test_no_stage_has_a_deadline_without_a_time():
    policy = make_policy(math.inf)
    assert get_search_seconds(policy, make_trial(5)) == policy.get_export_seconds_left() == math.inf
    assert policy.get_refit_reserve([make_trial(5)], 1) == 0


def test_reserve_grows_with_the_trials_cost_up_to_a_bound():
    seconds = [get_search_seconds(make_policy(100), make_trial(cost)) for cost in (0.1, 1, 10)]
    assert 100 > seconds[0] > seconds[1] > seconds[2] > 45


@pytest.mark.parametrize("trial", [make_trial(60), make_trial(1, "stopped")], ids=["too slow", "unfinished"])
def test_search_takes_the_time_of_a_reevaluation_that_cannot_run(trial):
    assert get_search_seconds(make_policy(100), trial) > 90


def test_more_workers_leave_more_time_for_the_search():
    one, four = make_policy(100), make_policy(100)
    four.worker_count = 4
    assert get_search_seconds(four, make_trial(1)) > get_search_seconds(one, make_trial(1)) + 10


def test_only_a_nearly_finished_trial_overruns_the_search():
    assert make_policy(100).can_overrun_search(2, 0)
    assert not make_policy(100).can_overrun_search(4, 0)


def test_refit_reserve_leaves_time_to_reevaluate_the_best_trial():
    policy = make_policy(100, elapsed=80)
    assert policy.get_refit_seconds_left(1) - policy.get_refit_reserve([make_trial(12)], 1) >= 12


def test_interrupt_skips_the_refits_but_not_the_export():
    policy = make_policy(100)
    policy.budget.is_interrupted = True
    assert policy.get_refit_seconds_left(1) < 0 < policy.get_export_seconds_left()


def test_export_reserve_covers_a_large_network_on_many_test_rows():
    info = SimpleNamespace(
        **vars(INFO) | {"row_counts": {"training": 140_000, "validation": 20_000, "test": 40_000}}
    )
    small, large = (
        TimePolicy(Budget(0, seconds=30, clock=lambda: 0), info, 1, reevaluates=True) for _ in range(2)
    )
    large.parameter_count = 8_000_000  # its predictions of the test rows take about 10 s
    assert small.get_search_seconds_left([], 0, 8) > 25 > 15 > large.get_search_seconds_left([], 0, 8)


def test_search_on_a_subset_leaves_time_to_train_on_all_rows():
    policy = TimePolicy(Budget(0, seconds=100, clock=lambda: 0), INFO, 1, reevaluates=True, row_fraction=0.02)
    assert 50 < policy.estimate_reevaluation_seconds(make_trial(5)) < 55  # validation takes no longer
    assert 20 < get_search_seconds(policy, make_trial(5)) < 45


def test_reevaluation_corrects_the_later_estimates():
    policy = make_policy(100)
    seconds_left = policy.get_refit_seconds_left(front_size=6)
    policy.record_reevaluations({0: 2.0})
    assert policy.estimate_refit_seconds(make_trial(10)) == pytest.approx(2.5)
    assert policy.get_refit_seconds_left(front_size=6) > seconds_left + 2  # one model is left to export
