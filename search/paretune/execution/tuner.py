"""The search as a Ray Tune experiment: its `Searcher`, its `TrialScheduler` and the `Tuner`.

One configuration is one Tune trial. Only a worker that trains a stack carries several in one Tune trial.
"""

import functools
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from paretune.execution.assignment import Assignment
from paretune.execution.callbacks import CallbackForwarder, to_tune_config
from paretune.execution.monitor import ResourceMonitor
from paretune.execution.pool import WorkerPool
from paretune.execution.ray_internals import ControllerAccess, get_actor, reduce_tune_overhead
from paretune.execution.resources import WorkerResources
from paretune.execution.status import RunStatus
from paretune.execution.worker import RESPONSE_KEY, RunnerFactory, TrialTrainable
from paretune.search.search_stage import SearchStage
from paretune.training.jobs import Job, JobResult, TrainingResult


@dataclass
class SearchState:
    """What the searcher, the scheduler and the supervisor share. The dicts are by Tune's trial id."""

    stage: SearchStage
    monitor: ResourceMonitor
    status: RunStatus
    callbacks: CallbackForwarder
    timeout: float
    assignments: dict[str, Assignment] = field(default_factory=dict)
    trials: dict[str, Trial] = field(default_factory=dict)
    pending_results: dict[str, list[tuple[Job, JobResult]]] = field(default_factory=dict)  # for `tell`
    controller: ControllerAccess | None = None
    error: Exception | None = None

    def get_free_resources(self) -> Counter[WorkerResources]:
        return self.monitor.get_plan() - Counter(worker.resources for worker in self.assignments.values())

    def exceeds_plan(self, worker: Assignment) -> bool:
        """Whether the plan has shrunk, as when another search starts. Such a stack is left to drain."""
        count = sum(other.resources == worker.resources for other in self.assignments.values())
        return count > self.monitor.get_plan()[worker.resources] > 0

    def keep_idle_actors(self) -> None:
        if self.controller:
            free_resources = self.get_free_resources()
            self.controller.keep_idle_actors(
                Counter({_to_request(r): count for r, count in free_resources.items()})
            )

    def send_commands(self, trial: Trial) -> None:
        get_actor(trial).set_commands.remote(self.assignments[trial.trial_id].take_commands(self.stage))


class _Component:
    def __init__(self, state: SearchState) -> None:
        super().__init__()
        self._state = state

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its components for `Tuner.restore`. A search resumes from its study instead."""
        return {}


def _defer_errors(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Tune would turn an error in a hook into a trial's failure. `_Supervisor` raises it instead."""

    @functools.wraps(hook)
    def call_hook(self: _Component, *args: Any, **kwargs: Any) -> Any:
        try:
            return None if self._state.error else hook(self, *args, **kwargs)
        except Exception as error:
            self._state.error = error
            return None

    return call_hook


class OptunaSearcher(_Component, Searcher):
    """Asks the search stage, and so Optuna, for a configuration whenever a worker is free."""

    def suggest(self, trial_id: str) -> Any:
        config = self._ask(trial_id)
        # With nothing running, Tune would sleep until there is a suggestion.
        return Searcher.FINISHED if config is None and not self._state.assignments else config

    @_defer_errors
    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """For a trial that continues. In a stack, some jobs may have ended and left free slots."""
        state, worker, trial = self._state, self._state.assignments[trial_id], self._state.trials[trial_id]
        self._tell(trial_id)
        stack_size = 0 if state.exceeds_plan(worker) else state.monitor.get_stack_size(worker.resources)
        for job in worker.fill(state.stage, stack_size):
            state.callbacks.on_job_start(job, state.stage.get_params(job), trial, is_stacked=True)
        state.send_commands(trial)

    @_defer_errors
    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._tell(trial_id)
        for job in self._state.assignments.pop(trial_id).jobs:  # of a trial that never got a worker
            self._state.stage.requeue(job)
        self._state.keep_idle_actors()

    def save(self, checkpoint_path: str) -> None:
        """The study is the searcher's state."""

    @_defer_errors
    def _ask(self, trial_id: str) -> dict[str, Any] | None:
        state = self._state
        free_resources = list(state.get_free_resources())
        if not free_resources or (job := state.stage.ask()) is None:
            return None
        cached = [
            r for r in free_resources if state.controller and state.controller.has_idle_actor(_to_request(r))
        ]
        state.assignments[trial_id] = Assignment(
            (cached or free_resources)[0], state.timeout, is_reused=bool(cached)
        )
        state.assignments[trial_id].add(job)
        return to_tune_config(state.stage.get_params(job))

    def _tell(self, trial_id: str) -> None:
        state = self._state
        for job, result in state.pending_results.pop(trial_id, ()):
            state.callbacks.on_job_end(job, state.stage.tell(job, result, state.assignments[trial_id].node))


class ParetoScheduler(_Component, FIFOScheduler):
    """Stops a trial that the pruner rejects on its whole objective vector, or that is out of time."""

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        state = self._state
        state.controller = state.controller or ControllerAccess(tune_controller)
        state.trials[trial.trial_id] = trial
        trial.update_resources(_to_request(state.assignments[trial.trial_id].resources))

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        controller, trials = self._state.controller, tune_controller.get_live_trials()
        pending = (trial for trial in trials if trial.status == Trial.PENDING)
        return next((t for t in pending if controller and not controller.has_actor_request(t)), None)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return self._decide(trial, result) or self.STOP

    @_defer_errors
    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        """The worker died or timed out. Its jobs are retried once, as new Tune trials."""
        state, worker = self._state, self._state.assignments[trial.trial_id]
        jobs, cause = list(worker.jobs), str(trial.get_error() or "It died.").strip().splitlines()[-1][:300]
        state.pending_results[trial.trial_id] = worker.retry_jobs(state.stage, cause)
        for job in set(jobs) - {job for job, _ in state.pending_results[trial.trial_id]}:
            state.callbacks.on_job_end(job, None)

    @_defer_errors
    def _decide(self, trial: Trial, tune_result: dict[str, Any]) -> str:
        state, worker, response = (
            self._state,
            self._state.assignments[trial.trial_id],
            tune_result[RESPONSE_KEY],
        )
        assert state.controller
        state.controller.release_results(trial)
        update, worker.node, response.update = response.update, response.node, None
        all_results = worker.receive(state.status.check_update(update))
        results = worker.requeue_out_of_memory(all_results, state.stage, state.monitor.reduce_load)
        for job in {job for job, _ in all_results} - {job for job, _ in results}:
            state.callbacks.on_job_end(job, None)
        for job, result in results:
            if isinstance(result, TrainingResult):
                state.callbacks.on_job_result(job, result, tune_result)
                if result.state == "running" and state.stage.should_prune(job, result):
                    worker.cancel(job)
        state.pending_results[trial.trial_id] = [
            (job, result) for job, result in results if job not in worker.jobs
        ]
        for job in worker.apply_time_limit(state.stage):
            state.callbacks.on_job_cancel(job)
        return self.CONTINUE if worker.jobs else self.STOP


class _NoProgress(TrialProgressCallback):
    """Replaces Tune's own, which would keep every trial for a table that is not printed."""

    def log_result(self, *args: Any, **kwargs: Any) -> None:
        pass

    on_trial_complete = log_result


class _Supervisor(_Component, tune.Callback):
    """Starts each trial's job, enforces timeouts, and passes the actors to the pool at the end."""

    def __init__(self, state: SearchState, pool: WorkerPool) -> None:
        super().__init__(state)
        self._pool = pool

    def setup(self, *args: Any, **info: Any) -> None:
        self._state.callbacks.setup(*args, **info)

    @_defer_errors
    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        state, worker = self._state, self._state.assignments[trial.trial_id]
        is_stacked = state.monitor.get_stack_size(worker.resources) > 1
        for job in worker.jobs:
            state.callbacks.on_job_start(job, state.stage.get_params(job), trial, is_stacked=is_stacked)
        state.send_commands(trial)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        state = self._state
        try:
            self._supervise(iteration)
            is_finished = state.error is not None or self._is_finished()
        except BaseException:
            self._end_experiment()
            raise
        if is_finished:
            self._end_experiment()

    def _supervise(self, iteration: int) -> None:
        state, controller = self._state, self._state.controller
        if controller is None or state.error:
            return
        idle_count = sum(
            count
            for r, count in state.get_free_resources().items()
            if controller.has_idle_actor(_to_request(r))
        )
        for trial_id, trial in list(state.trials.items()):
            if trial.is_finished():
                controller.remove_finished_trial(state.trials.pop(trial_id))
            elif idle_count and self._should_reassign(trial):
                controller.cancel_pending_trial(trial)  # its job goes to an idle worker of another kind
            else:
                self._enforce_timeouts(trial)
        state.keep_idle_actors()
        state.callbacks.on_step_end(iteration)
        active_count = sum(
            bool(trial.status == Trial.RUNNING or get_actor(trial)) for trial in state.trials.values()
        )
        state.status.update(
            state.stage.label, active_count + idle_count, has_placement=controller.placed_actor_count > 0
        )

    def _enforce_timeouts(self, trial: Trial) -> None:
        state, worker = self._state, self._state.assignments[trial.trial_id]
        assert state.controller
        if trial.status != Trial.RUNNING or not get_actor(trial):
            if state.controller.is_waiting_for_resources(trial):
                worker.reset_unresponsive_time()
            elif any(map(state.stage.can_start, worker.jobs)):
                state.status.check_required_worker(worker)
        elif worker.timeout_message:
            ray.kill(get_actor(trial))
        elif state.status.should_abandon(worker, state.stage):
            for job in list(worker.jobs):
                worker.cancel(job)
                state.callbacks.on_job_cancel(job)
            ray.kill(get_actor(trial))

    def _should_reassign(self, trial: Trial) -> bool:
        state = self._state
        assert state.controller
        if trial.status != Trial.PENDING or not state.controller.is_waiting_for_resources(trial):
            return False
        if job := state.stage.ask():  # the idle worker has other work
            state.stage.requeue(job)
        return job is None

    def _is_finished(self) -> bool:
        """Whether no job is running, and none that waits for a worker or has yet to be created is needed."""
        state = self._state
        for trial_id, worker in state.assignments.items():
            if state.trials[trial_id].status == Trial.RUNNING or any(map(state.stage.can_start, worker.jobs)):
                return False
        if job := state.stage.ask():
            state.stage.requeue(job)
        return job is None

    def _end_experiment(self) -> None:
        for actor, resources, release in (
            self._state.controller.take_actors() if self._state.controller else ()
        ):
            self._pool.add_worker(actor, WorkerResources.from_bundle(resources), release)
        self._state.controller = None
        self._state.callbacks.on_experiment_end()


def run_tuner(state: SearchState, context: object, runner_factory: RunnerFactory, pool: WorkerPool) -> None:
    """Runs the search stage to its end, and leaves the warm workers in `pool`."""
    is_local = not state.monitor.is_shared
    parent = os.environ["TMPDIR"] if is_local else None  # the scratch directory, which a kill does not leave
    with tempfile.TemporaryDirectory(dir=parent) as storage_path, reduce_tune_overhead(is_local=is_local):
        tune.Tuner(
            tune.with_parameters(TrialTrainable, context=context, runner_factory=runner_factory),
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearcher(state),
                scheduler=ParetoScheduler(state),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="paretune",
                storage_path=storage_path,
                callbacks=[_Supervisor(state, pool), _NoProgress()],
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if state.error:
        raise state.error


@functools.cache
def _to_request(resources: WorkerResources) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([resources.to_bundle()])
