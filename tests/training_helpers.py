"""Small problems and a minimal driver, for the tests of the training engine."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from paretune.config.loading import parse_config
from paretune.config.trial_config import Layer, TrialConfig
from paretune.data.dataset import Split
from paretune.data.problem import load_problem
from paretune.search.default_space import fill_default_space
from paretune.search.problem_size import measure_problem
from paretune.training.job_runner import JobRunner
from paretune.training.jobs import FoldJob, TrainingJob, WorkerCommands, WorkerContext, is_intermediate
from paretune.user_code import UserCode

SEARCH = Split("search")
HEADS = {"zeta": {"loss": "mse"}, "alpha": None, "mid": None}  # not in alphabetical order


def make_table():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 200))
    heads = {"zeta": 100 * a + 30 * b * c, "alpha": np.where(b + c > 0, "yes", "no")}
    heads["mid"] = np.array(["p", "q", "r"])[rng.integers(3, size=200)]
    return pd.DataFrame({"a": a, "b": b, "c": c, **heads})


def make_runner(table=None, *, stack_size=1, directory=Path(), **sections):
    config = parse_config({"data": {"validation": 0.25}, "heads": HEADS} | sections)
    problem = load_problem(config, directory, make_table() if table is None else table)
    config, _ = fill_default_space(problem.config, measure_problem(problem.dataset, 60))
    code = UserCode.read(problem.config.code_references, directory)
    return JobRunner(WorkerContext(problem.dataset, config, code), stack_size=stack_size)


def make_layers(*widths, activation="relu"):
    return tuple(Layer(width=width, activation=activation) for width in widths)


def make_job(*, seed=1, stop_epoch=None, splits=(SEARCH,), rung_epochs=(), **hyperparameters):
    defaults = {"trunk": make_layers(12, 9), "branches": (make_layers(7), (), make_layers(5, 6))}
    defaults |= {"loss_weights": (0.5, 0.3, 0.2), "epochs": 4, "learning_rate": 0.01}
    config = TrialConfig(**defaults | hyperparameters)
    return TrainingJob(tuple(FoldJob(config, split, seed, stop_epoch) for split in splits), rung_epochs)


def run_jobs(runner, *jobs, stage_seconds_left=math.inf):
    """Starts all `jobs` at once, and returns their final results in order."""
    results, start = {}, dict(enumerate(jobs))
    while len(results) < len(jobs):
        update = runner.step(WorkerCommands(start=start, stage_seconds_left=stage_seconds_left))
        results |= {
            job_id: result for job_id, result in update.results.items() if not is_intermediate(result)
        }
        start = {}
    return [results[job_id] for job_id in range(len(jobs))]


def get_network_weights(result):
    weights = result.checkpoint.weights
    return {name: values for name, values in weights.items() if not name.startswith("preprocessing/")}


def assert_weights_close(actual_result, expected_result, tolerance=0):
    actual, expected = get_network_weights(actual_result), get_network_weights(expected_result)
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=tolerance, err_msg=name)
