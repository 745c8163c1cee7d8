"""The driver's view of one worker: the jobs that it holds, and its next commands."""

import itertools
import logging
import math
import time
from collections.abc import Callable

from paretune.execution.resources import WorkerResources
from paretune.search.stages import JobQueue, Stage
from paretune.training.jobs import (
    Failure,
    Job,
    JobResult,
    Runner,
    ScriptJob,
    WorkerCommands,
    WorkerUpdate,
    is_intermediate,
)

_logger = logging.getLogger(__name__)
_job_ids = itertools.count()


class Assignment:
    def __init__(
        self, resources: WorkerResources, timeout: float = math.inf, *, is_reused: bool = False
    ) -> None:
        """`is_reused` means that the actor started earlier, so it may have died while it was idle."""
        self.resources, self.node, self.is_reused = resources, "", is_reused
        self.jobs: dict[Job, int] = {}  # the id of each
        self._timeout, self._deadline = timeout, math.inf
        self._commands, self._update = WorkerCommands(), WorkerUpdate(free_slot_count=1)
        self.job_count_before_step = 0
        self._response_time = time.monotonic()

    @property
    def unresponsive_seconds(self) -> float:
        """The duration so far of the worker's start or step. For a script, the time since its last report."""
        return time.monotonic() - self._response_time

    @property
    def untimed_activity(self) -> str | None:
        """What the worker is doing, if `search.worker_timeout` does not apply to it."""
        if not self.node and not self.job_count_before_step:
            return "starting and importing code"
        if self._update.will_compile:
            return "tracing and compiling a network"
        return "in the script without a call of report" if self.has_script_job else None

    @property
    def has_script_job(self) -> bool:
        return any(isinstance(job, ScriptJob) for job in self.jobs)

    def reset_unresponsive_time(self) -> None:
        self._response_time = time.monotonic()

    @property
    def timeout_message(self) -> str | None:
        """Not None once the worker's step has taken too long."""
        if time.monotonic() <= self._deadline:
            return None
        return (
            f"Worker on {self.node or 'a node'} timed out after {self._timeout:g} s (search.worker_timeout)."
        )

    def add(self, job: Job) -> None:
        self.jobs[job] = next(_job_ids)
        self._commands.start[self.jobs[job]] = job

    def fill(self, stage: Stage, stack_size: int) -> list[Job]:
        """Adds jobs for the worker's free slots, and returns them."""
        slot_count = min(
            self._update.free_slot_count + len(self._commands.cancel), stack_size - len(self.jobs)
        )
        jobs = []
        for _ in range(max(slot_count, not self.jobs)):
            # A retry runs alone, so that a job that crashes its worker does not fail its stack.
            if any(map(stage.is_retry, self.jobs)) or (job := stage.ask()) is None:
                break
            if self.jobs and stage.is_retry(job):
                stage.requeue(job)
                break
            self.add(job)
            jobs.append(job)
        return jobs

    def cancel(self, job: Job) -> None:
        self._commands.cancel.append(self.jobs.pop(job))

    def receive(self, update: WorkerUpdate) -> list[tuple[Job, JobResult]]:
        """Returns the step's results. A job that has its last result is removed."""
        self._update, self._deadline = update, math.inf
        results = [
            (job, update.results[job_id]) for job, job_id in self.jobs.items() if job_id in update.results
        ]
        update.results = {}  # they hold weights
        if results or not self.has_script_job:
            self.reset_unresponsive_time()
        for job, result in results:
            if isinstance(result, Failure):
                _logger.warning("A job failed on %s:\n%s", self.node, result.traceback or result.message)
            if not is_intermediate(result):
                del self.jobs[job]
        return results

    def apply_time_limit(self, stage: Stage) -> list[Job]:
        """Tells late jobs to finish or cancels them, as the stage decides. Returns the cancelled ones."""
        decisions = {
            job: stage.get_decision(job, self._update.seconds_left.get(job_id, 0))
            for job, job_id in self.jobs.items()
        }
        self._commands.finish += [
            self.jobs[job] for job, decision in decisions.items() if decision == "finish"
        ]
        cancelled = [job for job, decision in decisions.items() if decision == "cancel"]
        for job in cancelled:
            self.cancel(job)
        return cancelled

    def take_commands(self, stage: Stage) -> WorkerCommands:
        """The commands for the next step, whose timeout starts now."""
        commands, self._commands = self._commands, WorkerCommands()
        commands.stage_seconds_left = stage.seconds_left
        self._deadline = math.inf if self._update.will_compile else time.monotonic() + self._timeout
        self.job_count_before_step = len(self.jobs)
        if commands.start:
            self.reset_unresponsive_time()
        return commands

    def requeue_out_of_memory(
        self,
        results: list[tuple[Job, JobResult]],
        stage: Stage,
        reduce_load: Callable[[WorkerResources, int], bool],
    ) -> list[tuple[Job, JobResult]]:
        """Requeues the jobs that ran out of memory, if the load can be reduced. Returns the other results."""
        jobs = [job for job, result in results if isinstance(result, Failure) and result.cause == "memory"]
        if not jobs or not reduce_load(self.resources, self.job_count_before_step):
            return results
        for job in jobs:
            stage.requeue(job)
        return [(job, result) for job, result in results if job not in jobs]

    def retry_jobs(self, stage: Stage, cause: str) -> list[tuple[Job, JobResult]]:
        """After the worker is lost: requeues its jobs, and returns a failure for each that was lost before."""
        cause = self.timeout_message or cause
        _logger.warning("Lost %d jobs on %s: %s", len(self.jobs), self.node, cause)
        jobs, self.jobs = self.jobs, {}
        if self.is_reused and not self.job_count_before_step:  # it died before it received them
            for job in jobs:
                stage.requeue(job)
            return []
        return [(job, Failure(f"Its worker was lost twice: {cause}")) for job in jobs if not stage.retry(job)]


class InProcessExecutor:
    """Runs jobs on a runner in this process, without Ray."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def run_jobs(self, queue: JobQueue) -> None:
        worker = Assignment(WorkerResources(1))
        while worker.fill(queue, stack_size=1) or worker.jobs:
            for job, result in worker.receive(self.runner.step(worker.take_commands(queue))):
                queue.tell(job, result, worker.node)
            worker.apply_time_limit(queue)
