"""The search on a subset of a long table's rows."""

import numpy as np
import pandas as pd
import pytest
from running import QUICK_SPACE, run_in_process

from paretune.config.loading import parse_config
from paretune.config.trial_config import Layer, TrialConfig
from paretune.data.dataset import Split
from paretune.errors import InputError
from paretune.search.problem_size import ProblemSize, choose_search_row_count
from paretune.search.stages import PriorityJobQueue
from paretune.storage.directory import load_dataset

TRIAL = TrialConfig(
    trunk=(Layer(width=128, activation="relu"),) * 3,
    branches=((),),
    loss_weights=(1,),
    batch_size=512,
    epochs=4,
)


def choose_row_count(row_count, sections=None, **search):
    document = {"data": {"path": "table.csv"}, "heads": ["y"], "search": search} | (sections or {})
    size = ProblemSize(row_count, 400, True, 0, 0, head_count=1, fold_count=1, seconds=60)
    return choose_search_row_count(parse_config(document), size, [TRIAL])


def test_long_table_gets_a_subset_for_ten_trials_or_more():
    assert 10_000 <= choose_row_count(140_000, time=60) <= 140_000 / 4


@pytest.mark.parametrize(
    ("row_count", "options"),
    [
        (40_000, {"time": 60}),
        (140_000, {"trials": 10}),
        (140_000, {"time": 60, "finals": False}),
        (140_000, {"time": 60, "sections": {"baseline": {"epochs": 4}}}),
        (5_000_000, {"time": 60}),
    ],
    ids=["short table", "no time limit", "no refit", "baseline", "no time for all rows"],
)
def test_other_searches_use_all_rows(row_count, options):
    assert choose_row_count(row_count, **options) is None


@pytest.fixture(scope="module")
def space():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    table = pd.DataFrame({"x": x, "y": 2 * x + rng.normal(0, 0.1, 4000), "sparse": x**2})
    table.loc[table.index % 50 > 0, "sparse"] = np.nan
    return {"data": table, "targets": ["y", "sparse"]}


def run_search(space, out, **search):
    document = {
        "heads": space["targets"],
        "space": QUICK_SPACE,
        "search": {"trials": 2, "rows": 300} | search,
    }
    return run_in_process(document, out, data=space["data"], validation=0.2)


def test_trials_train_on_the_subset_and_the_model_on_all_rows(space, tmp_path):
    run = run_search(space, tmp_path)
    dataset = load_dataset(run)
    subset, all_rows = (dataset.get_training_rows(Split(stage)) for stage in ("search", "finals"))
    assert 300 <= len(subset) <= 360 < len(all_rows)
    validation_rows = dataset.get_validation_rows(Split("search"))
    assert not np.isin(subset, validation_rows).any()
    labelled = [dataset.get_label_mask(dataset.heads[1], rows).sum() for rows in (subset, validation_rows)]
    assert sum(labelled) == dataset.get_label_mask(dataset.heads[1], np.arange(3200)).sum()
    card = run.saved_front.recommended
    assert card.trained_on.startswith("all 3,200 rows")
    assert card.validation["y/mae"] < min(trial.validation["y/mae"] for trial in run.records)
    assert any("300 of the 2,560 training rows" in note for note in run.info.notes)


def test_best_trial_trains_on_all_rows_until_its_deadline_however_long_it_needs():
    best, other, seconds_left = object(), object(), [5.0]
    queue = PriorityJobQueue(
        "re-evaluating",
        {best: 60.0, other: 60.0},
        lambda: -1.0,
        lambda: seconds_left[0],
        accepts_partial_result=True,
    )
    assert [queue.ask(), queue.ask()] == [best, None]
    assert queue.get_decision(best, job_seconds_left=55) == "continue"
    seconds_left[0] = -0.1
    assert (queue.get_decision(best, 50), queue.get_decision(other, 50)) == ("finish", "cancel")


def test_subset_needs_the_refit(space, tmp_path):
    with pytest.raises(InputError, match=r"search\.rows needs"):
        run_search(space, tmp_path, finals=False)
