"""Searches under real Ray Tune, with runners that train nothing."""

import json
import os
import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import psutil
import ray
import simulation
from ray import tune
from simulation import SimulatedRunner

import paretune
from paretune.execution.executor import RayExecutor
from paretune.execution.runtime import connect_to_ray
from paretune.training.jobs import ExportJob


class DescribedRunner(SimulatedRunner):
    """Reports its process in each trial's `device`, and writes it to a file for each export."""

    def __init__(self, context, resources, directory, step_seconds=0.0):
        super().__init__(context, resources, step_seconds)
        self.directory = Path(directory)

    def step(self, commands):
        if any(isinstance(job, ExportJob) for job in commands.start.values()):
            (self.directory / f"export-{os.getpid()}").touch()
        return super().step(commands)

    def make_result(self, job, epoch):
        description = [os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES"), psutil.Process().nice()]
        return replace(super().make_result(job, epoch), device=json.dumps(description))

    def is_first(self, name):
        is_first = not (self.directory / name).exists()
        (self.directory / name).touch()
        return is_first


class RecordingCallback(tune.Callback):
    def __init__(self):
        self.results, self.completed, self.failed, self.started, self.final_trials = [], [], [], [], None

    def on_trial_start(self, iteration, trials, trial, **info):
        self.started.append(trial)

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.results.append(result)

    def on_trial_complete(self, iteration, trials, trial, **info):
        self.completed.append(trial)

    def on_trial_error(self, iteration, trials, trial, **info):
        self.failed.append(trial)

    def on_experiment_end(self, trials, **info):
        self.final_trials = list(trials)


def run_with_ray(document, directory, runner_factory, **options):
    executor = partial(RayExecutor, runner_factory=runner_factory)
    with mock.patch("paretune.execution.executor.RayExecutor", executor):
        defaults = {"gpus": 0, "workers": 1, "quiet": True, "sampler": "random"}
        return paretune.run(document, out=directory, **defaults | options)


@contextmanager
def start_ray(test_module, **resources):
    """Workers cannot import the tests' modules, so their classes are pickled by value."""
    for module in (simulation, sys.modules[__name__], test_module):
        ray.cloudpickle.register_pickle_by_value(module)
    init = ray.init
    with mock.patch("ray.init", lambda **options: init(**options | resources)), connect_to_ray(None):
        yield
