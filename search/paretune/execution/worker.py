"""The worker's side: the Tune `Trainable`, whose actor and runner are reused from trial to trial."""

import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune

from paretune.errors import InputError, RunError
from paretune.execution.resources import WorkerResources
from paretune.process import raise_gc_threshold, set_tensorflow_environment
from paretune.training.jobs import (
    Failure,
    Runner,
    ScriptContext,
    TrainingResult,
    WorkerCommands,
    WorkerContext,
    WorkerUpdate,
)

RESPONSE_KEY = "paretune_response"
# For audio datasets and image galleries. They take over a quarter of TensorFlow's import time.
_KERAS_OPTIONAL_MODULES = {"scipy.signal", "matplotlib"}

RunnerFactory = Callable[[Any, WorkerResources], Runner]


@dataclass(repr=False)
class WorkerResponse:
    """Tune copies, flattens, formats and keeps each result. This passes through whole, and is then emptied."""

    node: str
    update: WorkerUpdate | Failure | None  # a failure means that the worker could not start

    def __deepcopy__(self, memo: object) -> WorkerResponse:
        return self


def import_libraries(*, is_script: bool) -> None:
    """Imports TensorFlow and Keras. Only a script can need Keras' optional dependencies."""
    raise_gc_threshold()
    set_tensorflow_environment()
    skipped_modules: Any = dict.fromkeys(() if is_script else _KERAS_OPTIONAL_MODULES - sys.modules.keys())
    sys.modules.update(skipped_modules)  # None makes an import raise ImportError, which Keras expects
    try:
        import paretune.training.job_runner  # noqa: F401
    finally:
        for name in skipped_modules:
            del sys.modules[name]
    gc.freeze()  # later collections skip the libraries' objects


def create_runner(context: WorkerContext | ScriptContext, resources: WorkerResources) -> Runner:
    import_libraries(is_script=isinstance(context, ScriptContext))
    from paretune.training.device import configure_device
    from paretune.training.job_runner import JobRunner
    from paretune.training.script import ScriptRunner

    configure_device(resources.thread_count, uses_gpu=resources.gpus > 0)
    if isinstance(context, ScriptContext):
        return ScriptRunner(context)
    return JobRunner(context, stack_size=resources.get_stack_size(context.config.search))


class Worker:
    """Holds the runner, with its compiled functions and its rows."""

    def __init__(self, context: object, resources: WorkerResources, runner_factory: RunnerFactory) -> None:
        self._node = ray.util.get_node_ip_address()
        self._job_ids: list[int] = []
        self._runner: Runner | Failure
        try:
            self._runner = runner_factory(context, resources)
        except (InputError, RunError) as error:
            self._runner = Failure(str(error), "input" if isinstance(error, InputError) else "other")
        except Exception as error:  # such as an import that fails
            self._runner = Failure(f"A worker could not start. {type(error).__name__}: {error}")

    def run_step(self, commands: WorkerCommands) -> WorkerResponse:
        if isinstance(self._runner, Failure):
            return WorkerResponse(self._node, self._runner)
        update = self._runner.step(commands)
        self._job_ids = list(update.seconds_left)
        return WorkerResponse(self._node, update)

    def cancel_jobs(self) -> WorkerResponse:
        """Discards what an earlier trial left, such as a pruned job."""
        if self._job_ids or isinstance(self._runner, Failure):
            return self.run_step(WorkerCommands(cancel=self._job_ids))
        return WorkerResponse(self._node, WorkerUpdate(free_slot_count=1))


class TrialTrainable(Worker, tune.Trainable):
    """One Tune trial. Its job arrives through `set_commands`, since a stack's trial carries several."""

    __init__ = tune.Trainable.__init__

    def setup(self, config: dict[str, Any], context: object, runner_factory: RunnerFactory) -> None:  # type: ignore[override]
        assert self.trial_resources
        resources = WorkerResources.from_bundle(self.trial_resources.required_resources)
        Worker.__init__(self, context, resources, runner_factory)
        self._commands, self._previous_logdir = WorkerCommands(), self.logdir

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._commands = WorkerCommands(cancel=self._job_ids)
        with suppress(OSError):  # Tune makes a directory for each trial
            Path(self._previous_logdir).rmdir()
        self._previous_logdir = self.logdir
        return True

    def set_commands(self, commands: WorkerCommands) -> None:
        commands.cancel += self._commands.cancel
        self._commands = commands

    def step(self) -> dict[str, Any]:
        commands, self._commands = self._commands, WorkerCommands()
        response = self.run_step(commands)
        results = list(response.update.results.values()) if isinstance(response.update, WorkerUpdate) else []
        match results:
            case [TrainingResult(metrics=metrics)]:
                return metrics.validation | {RESPONSE_KEY: response}
        return {RESPONSE_KEY: response}
