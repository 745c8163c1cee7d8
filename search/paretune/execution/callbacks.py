"""Forwards the search's events to the user's `ray.tune.Callback` objects, one trial for each configuration."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.callback import CallbackList
from ray.tune.experiment import Trial

from paretune.config.search_space import Params
from paretune.execution.ray_internals import set_last_result
from paretune.execution.worker import RESPONSE_KEY
from paretune.storage.records import TrialRecord
from paretune.training.jobs import Job, TrainingResult


def to_tune_config(params: Params) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in params.items()}


class CallbackForwarder:
    """Callbacks get no heartbeat, which has no scores, and see each member of a stack as its own trial."""

    def __init__(self, callbacks: Sequence[tune.Callback], output_directory: Path) -> None:
        """What callbacks write into a trial's `local_path` ends up under `output_directory`."""
        self._callbacks, self._is_enabled = CallbackList(list(callbacks)), bool(callbacks)
        self._output_directory = output_directory
        self._iteration = 0
        self._trials: list[Trial] = []
        self._running: dict[Job, tuple[Trial, dict[str, Any]]] = {}  # with the latest result

    def setup(self, *args: Any, **info: Any) -> None:
        self._callbacks.setup(**info)
        self._callbacks.on_step_begin(iteration=0, trials=self._trials)

    def on_step_end(self, iteration: int) -> None:
        self._iteration = iteration
        self._callbacks.on_step_end(iteration=iteration, trials=self._trials)
        self._callbacks.on_step_begin(iteration=iteration, trials=self._trials)

    def on_job_start(self, job: Job, params: Params, tune_trial: Trial, *, is_stacked: bool) -> None:
        if not self._is_enabled:
            return
        trial = tune_trial
        if is_stacked:
            config = to_tune_config(params)
            trial = Trial(
                tune_trial.trainable_name,
                config=config,
                evaluated_params=config,
                storage=tune_trial.storage,
                trial_dirname_creator=lambda trial: trial.trial_id,
                stub=True,
            )
            trial.placement_group_factory = tune_trial.placement_group_factory
            trial.set_status(Trial.RUNNING)
        trial.init_local_path()
        self._trials.append(trial)
        self._running[job] = (trial, {})
        self._notify("on_trial_start", trial)

    def on_job_result(self, job: Job, result: TrainingResult, tune_result: dict[str, Any]) -> None:
        if job not in self._running:
            return
        trial, previous = self._running[job]
        values = {
            key: value for key, value in tune_result.items() if not key.startswith((RESPONSE_KEY, "config/"))
        }
        values |= result.metrics.values | {
            "config": trial.config,
            "trial_id": trial.trial_id,
            "training_iteration": previous.get("training_iteration", 0) + 1,
            "time_total_s": result.seconds,
            "epoch": result.epoch_count,
            "done": result.state != "running",
        }
        self._running[job] = (trial, values)
        self._notify("on_trial_result", trial, result=values)
        trial.update_last_result(values)

    def on_job_end(self, job: Job, record: TrialRecord | None) -> None:
        """`record` is None for a job that failed and is not recorded, such as one that will be retried."""
        if record is None or record.state == "failed":
            self._end_trial(job, "on_trial_error", Trial.ERROR, {})
        else:
            values = {"trial_number": record.number, "state": record.state}
            self._end_trial(job, "on_trial_complete", Trial.TERMINATED, values)

    def on_job_cancel(self, job: Job) -> None:
        self._end_trial(job, "on_trial_complete", Trial.TERMINATED, {"state": "cancelled"})

    def on_experiment_end(self) -> None:
        self._callbacks.on_experiment_end(trials=self._trials)
        for path in (Path(str(trial.local_path)) for trial in self._trials):
            if any(path.glob("*")):
                shutil.copytree(path, self._output_directory / path.name, dirs_exist_ok=True)

    def _end_trial(self, job: Job, hook_name: str, status: str, values: dict[str, Any]) -> None:
        if job not in self._running:
            return
        trial, latest = self._running.pop(job)
        set_last_result(trial, latest | values | {"done": True})
        if trial.stub:
            trial.set_status(status)
        self._notify(hook_name, trial)

    def _notify(self, hook_name: str, trial: Trial, **info: Any) -> None:
        getattr(self._callbacks, hook_name)(
            iteration=self._iteration, trials=self._trials, trial=trial, **info
        )
