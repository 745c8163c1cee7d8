"""Searches in which size is scarce."""

import numpy as np
import pandas as pd
import pytest
from running import run_in_process
from simulation import SimulatedRunner, make_document

from paretune.pareto.front import compute_hypervolume
from paretune.pareto.objective import get_relative_errors


def test_search_reaches_a_grids_hypervolume_with_a_fifth_of_its_trials(tmp_path):
    # The heads are linear in directions 60 degrees apart, and a trunk of one unit holds one direction.
    inputs = np.random.default_rng(0).normal(size=(400, 2))
    table = pd.DataFrame(np.hstack([inputs, inputs @ [[1, 0.5], [0, 0.75**0.5]]]), columns=list("abyz"))
    space = {"trunk_width": 1, "trunk_depth": 1, "branch_depth": 0, "activation": "linear", "epochs": 30}
    space |= {"numeric_encoding": "standard", "dropout": 0, "weight_decay": 0, "learning_rate": 0.05}

    def measure_hypervolume(heads, **search):
        document = {"data": {"validation": 0.3}, "heads": heads, "space": space | {"loss_balance": "fixed"}}
        run = run_in_process(document, tmp_path / search["sampler"], data=table, finals=False, **search)
        assert set(run.trials.state) == {"complete"}
        scores = [trial.validation for trial in run.records]
        return compute_hypervolume(get_relative_errors(run.info.objectives, scores))

    weights = {"min": 0.01, "max": 100, "log": True, "points": 50}
    grid = measure_hypervolume(
        {"y": {"loss_weights": weights}, "z": {"loss_weights": 1}}, sampler="grid", trials=50
    )
    assert measure_hypervolume(["y", "z"], sampler="tpe", trials=10) >= 0.95 * grid


@pytest.mark.parametrize("search", [{"costs": "parameters"}, {"limits": "latency_ms<=1"}])
def test_cost_extends_the_default_space_to_tiny_networks(search, tmp_path):
    run = run_in_process(make_document({}), tmp_path, SimulatedRunner, trials=9, **search)
    assert run.config.space["trunk_width"].min == 2
    tiny = [t.trial_config for t in run.records if [layer.width for layer in t.trial_config.trunk] == [8]]
    assert sorted(round(config.loss_weights[0], 2) for config in tiny) == [0.03, 0.25, 0.5, 0.75, 0.97]
