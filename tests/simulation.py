"""A runner that trains nothing: its scores are a formula of the configuration. It exercises the driver."""

import io
import math
import time
import zipfile
from dataclasses import replace

import numpy as np

from paretune.data.dataset import Split
from paretune.metrics.scoring import Scorer
from paretune.pareto.objective import Metrics
from paretune.training.checkpoint import Checkpoint, LearningCurves
from paretune.training.jobs import ExportJob, ExportResult, TrainingResult, WorkerUpdate

# The size of the speed benchmark's space.
SPACE = {
    "trunk_width": {"min": 16, "max": 256, "log": True},
    "trunk_depth": {"min": 1, "max": 3},
    "branch_width": {"min": 16, "max": 128, "log": True},
    "branch_depth": {"min": 0, "max": 3},
    "loss_weights": {"min": 0.1, "max": 10, "log": True},
    "learning_rate": {"min": 0.0001, "max": 0.01, "log": True},
    "numeric_encoding": "standard",
    "activation": "relu",
    "optimizer": "adam",
    "schedule": "constant",
    "dropout": 0,
    "weight_decay": 0,
    "batch_size": 32,
    "epochs": 50,
}


def make_document(space=SPACE, baseline=None):
    return {
        "data": {"example": "buildings", "validation": 0.2},
        "heads": ["heating_load", "cooling_load"],
        "space": space,
        "baseline": baseline,
        "search": {"finals": False},
    }


class SimulatedRunner:
    def __init__(self, context, resources=None, step_seconds=0.0):
        self._step_seconds, self._jobs = step_seconds, {}
        self._stack_size = resources.get_stack_size(context.config.search) if resources else 1
        dataset = context.dataset
        self._keys = [f"{head.name}/{head.objective}" for head in dataset.head_columns]
        scorer = Scorer.from_config(dataset, context.config, context.code)
        predictions = scorer.predict_dummy_out_of_fold(dataset.get_splits("search"))
        curves = LearningCurves(np.arange(1, 51), np.ones((50, 4, len(self._keys))))
        self._checkpoint = Checkpoint({"kernel": np.zeros(36_000, np.float32)}, predictions, curves)
        zipfile.ZipFile(file := io.BytesIO(), "w").close()
        test_predictions = scorer.predict_dummy(Split("refit"), dataset.test_rows)
        self._export = ExportResult(file.getvalue(), 0, None, test_predictions, predictions)

    def step(self, commands):
        for job_id in commands.cancel:
            del self._jobs[job_id]
        self._jobs |= {job_id: (job, 0) for job_id, job in commands.start.items()}
        results = {}
        for job_id, (job, rung_index) in list(self._jobs.items()):
            del self._jobs[job_id]
            if isinstance(job, ExportJob):
                parameters = self.measure(job.networks[0][0].trial_config).parameters
                results[job_id] = replace(self._export, parameters=parameters)
            elif rung_index < len(job.rung_epochs) and job_id not in commands.finish:
                result = self.make_result(job, job.rung_epochs[rung_index])
                results[job_id] = replace(result, state="running", rung_index=rung_index, checkpoint=None)
                self._jobs[job_id] = (job, rung_index + 1)
            else:
                results[job_id] = self.make_result(job, job.fold_jobs[0].epochs)
        time.sleep(self._step_seconds)
        return WorkerUpdate(results, dict.fromkeys(self._jobs, 0.0), self._stack_size - len(self._jobs))

    def measure(self, trial_config):
        """The heads compete for the loss weight, and all are best at a learning rate of 0.003."""
        error = 0.1 + math.log10(trial_config.learning_rate / 0.003) ** 2
        errors = [error / (weight + 0.1) for weight in trial_config.loss_weights]
        parameters = sum(layer.width for layer in trial_config.trunk)
        return Metrics(parameters=parameters, validation=dict(zip(self._keys, errors, strict=True)))

    def make_result(self, job, epoch):
        metrics, checkpoint = self.measure(job.fold_jobs[0].trial_config), self._checkpoint
        return TrainingResult(
            "complete", metrics, checkpoint.curves, epoch, epoch, 0.01, "cpu", None, checkpoint
        )
