"""`run --warm-start`, with a runner that trains nothing."""

import shutil

import keras
import pandas as pd
import pytest
from running import run_in_process
from simulation import SPACE, SimulatedRunner, make_document

import paretune


def search(directory, space=SPACE, **options):
    return run_in_process(make_document(space), directory, SimulatedRunner, early_stopping=False, **options)


@pytest.fixture(scope="module")
def previous(tmp_path_factory):
    return search(tmp_path_factory.mktemp("warm_start") / "old", trials=14, sampler="random", seed=1)


def get_source_params(run, previous):
    return [previous.records[number].params for number in run.info.source.trials]


def test_first_trials_are_the_best_ones_and_a_resume_needs_no_source(previous, tmp_path):
    copy = shutil.copytree(previous, tmp_path / "old")
    run = search(tmp_path / "new", trials=3, warm_start=copy)
    assert run.info.source.trials[0] == int(previous.saved_front.recommended.name)
    assert f"warm_start='{copy}'" in run.info.command
    test_rows = [
        set(pd.read_csv(path / "split.csv").query("part == 'test'").row) for path in (copy, run.directory)
    ]
    assert test_rows[1] <= test_rows[0]  # although the seeds differ
    assert len(test_rows[1]) > 0.9 * len(test_rows[0])
    shutil.rmtree(copy)
    search(tmp_path / "new", trials=5, warm_start=copy)
    run = search(tmp_path / "new", trials=10)
    assert [trial.params for trial in run.records[:8]] == get_source_params(run, previous)
    assert len({trial.trial_config.identity for trial in run.records}) == 10
    with pytest.raises(paretune.InputError, match="warm_start was old and is now new2"):
        search(tmp_path / "new", trials=11, warm_start=tmp_path / "new2")


def test_values_outside_the_new_space_become_the_nearest(previous, tmp_path):
    space = {key: entry for key, entry in SPACE.items() if not key.startswith("trunk")} | {
        "trunk": [[4], [500], [4, 4], [500, 500], [4, 4, 4], [500, 500, 500]],
        "learning_rate": {"min": 0.05, "max": 0.1},
        "activation": ["tanh", "silu"],
        "dropout": [0.1, 0.5],
    }
    run = search(tmp_path, space, trials=3, warm_start=previous)
    for trial, source in zip(run.records, get_source_params(run, previous), strict=False):
        assert len(trial.params["trunk"]) == source["trunk_depth"]
        assert (trial.params["learning_rate"], trial.params["dropout"]) == (0.05, 0.1)
        assert trial.params["activation"] in space["activation"]
        assert trial.params["loss_weights/cooling_load"] == source["loss_weights/cooling_load"]


def test_grid_search_stays_on_its_grid(previous, tmp_path):
    space = {"learning_rate": {"min": 0.001, "max": 0.005}}
    run = search(tmp_path, space, trials=20, sampler="grid", warm_start=previous)
    assert sorted(run.trials["hp/learning_rate"]) == [0.001, 0.002, 0.003, 0.004, 0.005]


def test_script_starts_from_a_script_and_is_not_refitted(previous, tmp_path):
    def train(params, report):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        report({"error": abs(params["x"] - 0.3)})
        return model

    def search_script(name, space, **options):
        document = {"train": train, "objectives": {"error": "minimize"}, "space": space}
        return run_in_process(document, tmp_path / name, **{"trials": 1} | options)

    space = {"x": {"min": 0.0, "max": 1.0}}
    first = search_script("first", space, trials=3)
    second = search_script("second", space | {"y": ["a", "b"]}, warm_start=first, seed=5)
    assert second.records[0].params == first.top_trials[0].params | {"y": "a"}
    for source, new_space, message in (
        (previous, space, "only one of the two searches has a `train:` script"),
        (first, {"z": [1, 2]}, "none of the searched keys: z"),
        (tmp_path / "missing", space, "not a run directory"),
        (tmp_path / "third", space, "needs a new run directory"),
    ):
        with pytest.raises(paretune.InputError, match=message):
            search_script("third", new_space, warm_start=source)
    with pytest.raises(paretune.InputError, match="--warm-start"):
        paretune.refit(first, data="table.csv", out=tmp_path / "refit")
