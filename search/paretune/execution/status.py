"""What a running search tells its display, and the checks that it has workers and that they respond."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from paretune.errors import RunError
from paretune.execution.assignment import Assignment
from paretune.execution.monitor import ResourceMonitor
from paretune.search.budget import TimePolicy
from paretune.search.stages import Stage, to_exception
from paretune.storage.records import TrialRecord
from paretune.storage.trial_store import TrialStore
from paretune.training.jobs import Failure, WorkerUpdate

_PLACEMENT_SECONDS = 5.0  # Ray places an actor well within this time, where it has the resources
# Once the time is up, a worker may be unresponsive for this long if the run can do without it, and if not.
_OPTIONAL_WORKER_SECONDS, _REQUIRED_WORKER_SECONDS = 10.0, 30.0


@dataclass(frozen=True)
class Progress:
    stage: str
    trial_count: int
    front: list[TrialRecord]
    worker_count: int
    node_count: int


class RunStatus:
    def __init__(
        self,
        store: TrialStore,
        policy: TimePolicy,
        monitor: ResourceMonitor,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._store, self._policy, self._monitor, self._on_progress = store, policy, monitor, on_progress
        self._placement_time = time.monotonic()
        self._warnings: set[str] = set()

    def check_update(self, update: WorkerUpdate | Failure | None) -> WorkerUpdate:
        """Raises the error of a worker that could not start, and shows a worker's warnings once."""
        assert update is not None
        if isinstance(update, Failure):
            raise to_exception(update)
        for message in set(update.warnings) - self._warnings:
            self._warnings.add(message)
            warnings.warn(message, stacklevel=1)
        return update

    def should_abandon(self, worker: Assignment, stage: Stage) -> bool:
        """Whether to kill a worker that delays the end of `stage`, and cancel its jobs.

        Raises:
            RunError: If the run cannot end without one of those jobs.
        """
        seconds = worker.unresponsive_seconds
        if seconds < _OPTIONAL_WORKER_SECONDS or not worker.jobs:
            return False
        if any(map(stage.can_start, worker.jobs)):
            self.check_required_worker(worker)
            return False
        if stage.seconds_left > 0 and not self._policy.budget.is_interrupted:
            return False
        warnings.warn(f"{_describe_delay(worker)} Its work was cancelled to end on time.", stacklevel=1)
        return True

    def check_required_worker(self, worker: Assignment) -> None:
        """Raises RunError if the time is up, and the worker hangs in the user's code or without a timeout."""
        budget, run = self._policy.budget, self._store.run
        if budget.is_default and worker.has_script_job and worker.node:  # its epochs can take any time
            return
        has_user_code = bool(run.config.code_references)
        # Without the user's code, a slow machine is likelier than a hang.
        limit = scale_timeout(
            _REQUIRED_WORKER_SECONDS * (1 if has_user_code else 3), run.info.row_counts["all"]
        )
        is_late = budget.seconds_left <= 0 and worker.unresponsive_seconds >= limit
        if is_late and (worker.untimed_activity or has_user_code):
            raise RunError(
                f"The time ran out before a model was ready. {_describe_delay(worker)} Check your code for a"
                " hang, or repeat the command with a longer --time."
            )

    def update(self, label: str, worker_count: int, *, has_placement: bool) -> None:
        """`has_placement` is whether the cluster has given any worker its resources."""
        self._policy.worker_count = max(worker_count, 1)
        if has_placement:
            self._placement_time = time.monotonic()
        if time.monotonic() - self._placement_time > _PLACEMENT_SECONDS:
            request = " or ".join(map(str, self._monitor.get_plan()))
            label = f"waiting for a worker, since no node has {request} free"
            if self._policy.budget.is_interrupted:
                raise KeyboardInterrupt
            if self._policy.budget.seconds_left <= 0:
                raise RunError(f"The time ran out while {label}. Add a node, or change --gpus or --workers.")
        elif not worker_count:
            label = "starting workers"
        trial_count, front = self._store.get_committed()
        self._on_progress(Progress(label, trial_count, front, worker_count, self._monitor.node_count))


def scale_timeout(seconds: float, row_count: int) -> float:
    """Preprocessing a large table is one long step."""
    return seconds * max(row_count / 100_000, 1)


def _describe_delay(worker: Assignment) -> str:
    activity = worker.untimed_activity or "in one step"
    name = f"The worker on {worker.node}" if worker.node else "A worker"
    return f"{name} has spent {worker.unresponsive_seconds:.0f} s {activity}."
