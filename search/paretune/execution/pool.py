"""Runs the stages after the search on the warm actors that Tune has released."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import ray

from paretune.errors import RunError
from paretune.execution.assignment import Assignment
from paretune.execution.monitor import ResourceMonitor
from paretune.execution.ray_internals import is_placed
from paretune.execution.resources import WorkerResources
from paretune.execution.status import RunStatus
from paretune.execution.worker import RunnerFactory, Worker
from paretune.search.stages import JobQueue
from paretune.training.jobs import is_intermediate

_POLL_SECONDS = 0.1
_MAX_START_FAILURES = 6


class WorkerPool:
    def __init__(
        self,
        context: object,
        runner_factory: RunnerFactory,
        monitor: ResourceMonitor,
        status: RunStatus,
        timeout: float,
    ) -> None:
        self._context, self._runner_factory = context, runner_factory
        self._monitor, self._status, self._timeout = monitor, status, timeout
        self._actors: dict[Assignment, Any] = {}
        self._steps: dict[Assignment, ray.ObjectRef] = {}  # of the workers that are busy or starting
        self._release_callbacks: dict[Assignment, Callable[[], None]] = {}
        self._start_failure_count = 0

    def add_worker(
        self, actor: Any, resources: WorkerResources, release: Callable[[], None] | None = None
    ) -> None:
        """An actor from Tune comes with `release`, which frees its resources after it has been killed."""
        worker = Assignment(resources, self._timeout, is_reused=release is not None)
        self._actors[worker], self._release_callbacks[worker] = actor, release or (lambda: None)
        self._steps[worker] = actor.cancel_jobs.remote()

    def run_jobs(self, queue: JobQueue) -> None:
        while queue.waiting_count or any(worker.jobs for worker in self._actors):
            self._resize(queue)
            for worker in [worker for worker in self._actors if worker not in self._steps]:
                self._start_step(worker, queue)
            ready, _ = (
                ray.wait(list(self._steps.values()), timeout=_POLL_SECONDS) if self._steps else ([], [])
            )
            for worker, step in list(self._steps.items()):
                if step in ready:
                    self._end_step(worker, queue)
                elif worker.timeout_message:
                    self._retry_jobs(worker, queue, worker.timeout_message)
                elif self._status.should_abandon(worker, queue):
                    self._remove_worker(worker)
            ready_count = sum(bool(worker.node) for worker in self._actors)
            if not ready_count and queue.waiting_count:
                self._check_starting_workers()
            self._status.update(queue.label, ready_count, has_placement=self._has_placement())

    def close(self) -> None:
        for worker in list(self._actors):
            self._remove_worker(worker)

    def _check_starting_workers(self) -> None:
        for worker, actor in self._actors.items():
            if not is_placed(actor):
                worker.reset_unresponsive_time()
        if self._actors:  # the one that started last has the best chance
            self._status.check_required_worker(
                min(self._actors, key=lambda worker: worker.unresponsive_seconds)
            )

    def _resize(self, queue: JobQueue) -> None:
        """Replaces lost workers and uses nodes that joined late, as far as there are jobs for them."""
        plan, counts = self._monitor.get_plan(), Counter(worker.resources for worker in self._actors)
        idle_workers = [worker for worker in self._actors if not worker.jobs]
        for worker in idle_workers:
            if worker.resources.gpus and counts[worker.resources] > plan[worker.resources] > 0:
                counts[worker.resources] -= 1
                self._remove_worker(worker)
        for resources in list((plan - counts).elements())[: max(queue.waiting_count - len(idle_workers), 0)]:
            actor_class: Any = ray.remote(
                num_cpus=resources.cpus, num_gpus=resources.gpus, memory=resources.memory
            )(Worker)
            self.add_worker(actor_class.remote(self._context, resources, self._runner_factory), resources)

    def _start_step(self, worker: Assignment, queue: JobQueue) -> None:
        has_cancelled = bool(worker.apply_time_limit(queue))
        worker.fill(queue, self._monitor.get_stack_size(worker.resources))
        if worker.jobs or has_cancelled:
            self._steps[worker] = self._actors[worker].run_step.remote(worker.take_commands(queue))

    def _end_step(self, worker: Assignment, queue: JobQueue) -> None:
        try:
            response = ray.get(self._steps.pop(worker))
        except ray.exceptions.RayError as error:
            self._retry_jobs(worker, queue, str(error).strip().splitlines()[-1][:300])
            return
        worker.node, self._start_failure_count = response.node, 0
        results = worker.receive(self._status.check_update(response.update))
        for job, result in worker.requeue_out_of_memory(results, queue, self._monitor.reduce_load):
            if not is_intermediate(result):
                queue.tell(job, result, worker.node)

    def _retry_jobs(self, worker: Assignment, queue: JobQueue, cause: str) -> None:
        self._start_failure_count += not (worker.node or worker.is_reused)
        if self._start_failure_count >= _MAX_START_FAILURES:
            raise RunError(f"{_MAX_START_FAILURES} workers died as they started: {cause}")
        for job, failure in worker.retry_jobs(queue, cause):
            queue.tell(job, failure, worker.node)
        self._remove_worker(worker)

    def _remove_worker(self, worker: Assignment) -> None:
        self._steps.pop(worker, None)
        ray.kill(self._actors.pop(worker))
        self._release_callbacks.pop(worker)()

    def _has_placement(self) -> bool:
        return any(worker.node or is_placed(actor) for worker, actor in self._actors.items())
