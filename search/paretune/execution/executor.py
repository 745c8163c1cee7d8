"""The executor that a run uses: Ray."""

from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from typing import TYPE_CHECKING, Self

import ray

from paretune.data.inputs import make_input
from paretune.execution.callbacks import CallbackForwarder
from paretune.execution.monitor import ResourceMonitor, wait_for_resources
from paretune.execution.pool import WorkerPool
from paretune.execution.resources import estimate_worker_bytes
from paretune.execution.runtime import connect_to_ray, prestart_workers
from paretune.execution.status import Progress, RunStatus, scale_timeout
from paretune.execution.tuner import SearchState, run_tuner
from paretune.execution.worker import RunnerFactory, create_runner
from paretune.search.budget import TimePolicy
from paretune.search.search_stage import SearchStage
from paretune.search.stages import JobQueue
from paretune.storage.trial_store import TrialStore
from paretune.training.jobs import ScriptContext, WorkerContext

if TYPE_CHECKING:
    from paretune.execution.pipeline import SearchOptions


class RayExecutor:
    """Runs the search under Tune, and the later stages on the same actors."""

    def __init__(
        self,
        context: WorkerContext | ScriptContext,
        store: TrialStore,
        policy: TimePolicy,
        options: SearchOptions,
        on_progress: Callable[[Progress], None],
        runner_factory: RunnerFactory = create_runner,
    ) -> None:
        self._context, self._store, self._policy = context, store, policy
        self._options, self._on_progress, self._runner_factory = options, on_progress, runner_factory

    def __enter__(self) -> Self:
        info, search = self._store.run.info, self._options.search
        row_count = info.row_counts["all"]
        has_text = any(make_input(column).is_text for column in info.inputs)
        worker_bytes = estimate_worker_bytes(row_count, has_text=has_text)
        self._timeout = scale_timeout(search.worker_timeout, row_count)
        if is_script := isinstance(self._context, ScriptContext):
            search = search.model_copy(update={"stack": 1})
        with ExitStack() as stack:
            if not is_script:
                stack.enter_context(prestart_workers(search, self._options.address, worker_bytes))
            is_shared = stack.enter_context(connect_to_ray(self._options.address))
            if self._options.wait_for_workers:
                wait_for_resources(search, self._policy.budget, self._show_waiting)
            self._monitor = stack.enter_context(
                closing(ResourceMonitor(search, worker_bytes, is_shared=is_shared))
            )
            self._status = RunStatus(self._store, self._policy, self._monitor, self._on_progress)
            self._pool = WorkerPool(
                self._context, self._runner_factory, self._monitor, self._status, self._timeout
            )
            stack.callback(self._pool.close)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit_stack.close()

    def run_search(self, stage: SearchStage) -> None:
        callbacks = CallbackForwarder(self._options.callbacks, self._store.run.directory / "tune")
        state = SearchState(stage, self._monitor, self._status, callbacks, self._timeout)
        # Callbacks and trackers report each trial at once, so the study must have it by then.
        has_listeners = self._options.callbacks or self._options.search.log
        with nullcontext() if has_listeners else self._store.defer_commits():
            run_tuner(state, self._context, self._runner_factory, self._pool)

    def run_jobs(self, queue: JobQueue) -> None:
        self._pool.run_jobs(queue)

    def _show_waiting(self, label: str) -> None:
        node_count = sum(node["Alive"] for node in ray.nodes())
        self._on_progress(Progress(label, len(self._store.trials), self._store.front, 0, node_count))
