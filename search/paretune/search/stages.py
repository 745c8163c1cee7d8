"""A stage is a source of jobs. It decides what runs and when it ends; an `Executor` runs it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from typing import Literal, Protocol

from paretune.errors import InputError, RunError
from paretune.training.jobs import Failure, Job, JobResult

Decision = Literal["continue", "finish", "cancel"]


class Stage(ABC):
    def __init__(self) -> None:
        self._requeued_jobs: deque[Job] = deque()
        self._lost_jobs: set[Job] = set()

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    @abstractmethod
    def seconds_left(self) -> float: ...

    @abstractmethod
    def can_start(self, job: Job) -> bool:
        """Whether a job that has waited for a worker is still needed."""

    @abstractmethod
    def get_decision(self, job: Job, job_seconds_left: float) -> Decision:
        """What the time limit or an interrupt means for a running job."""

    @abstractmethod
    def tell(self, job: Job, result: JobResult, node: str) -> object:
        """Receives a job's last result."""

    @abstractmethod
    def _create_job(self) -> Job | None: ...

    def ask(self) -> Job | None:
        """The next job. The stage has ended when this is None and no job is running."""
        while self._requeued_jobs:
            if self.can_start(job := self._requeued_jobs.popleft()):
                return job
        return self._create_job()

    def requeue(self, job: Job) -> None:
        self._requeued_jobs.append(job)

    def is_retry(self, job: Job) -> bool:
        return job in self._lost_jobs

    def retry(self, job: Job) -> bool:
        """Requeues a job whose worker was lost. False if that has happened to it before."""
        if job in self._lost_jobs:
            return False
        self._lost_jobs.add(job)
        self.requeue(job)
        return True


class JobQueue(Stage):
    """Jobs that are known in advance, most important first. One that would not end in time is skipped."""

    def __init__(
        self,
        name: str,
        estimated_seconds: Mapping[Job, float],
        get_seconds_left: Callable[[], float],
        required_count: int = 0,
    ) -> None:
        """The first `required_count` jobs run whatever the time."""
        super().__init__()
        self._name, self._estimated_seconds, self._get_seconds_left = (
            name,
            estimated_seconds,
            get_seconds_left,
        )
        self._required_jobs = set(list(estimated_seconds)[:required_count])
        self._requeued_jobs.extend(estimated_seconds)
        self.results: dict[Job, JobResult] = {}

    @property
    def label(self) -> str:
        return f"{self._name} {len(self.results)}/{len(self._estimated_seconds)}"

    @property
    def seconds_left(self) -> float:
        return self._get_seconds_left()

    @property
    def waiting_count(self) -> int:
        return sum(map(self.can_start, self._requeued_jobs))

    def can_start(self, job: Job) -> bool:
        return self._fits(job, self._estimated_seconds[job])

    def get_decision(self, job: Job, job_seconds_left: float) -> Decision:
        # An estimate can be wrong, so a running job is cancelled only when it is clearly late.
        return "continue" if self._fits(job, job_seconds_left / 2 - 1) else "cancel"

    def tell(self, job: Job, result: JobResult, node: str) -> None:
        self.results[job] = result

    def _create_job(self) -> None:
        return None

    def _fits(self, job: Job, seconds: float) -> bool:
        return job in self._required_jobs or seconds <= self.seconds_left


class PriorityJobQueue(JobQueue):
    """Its first job has a later deadline than the others."""

    def __init__(
        self,
        name: str,
        estimated_seconds: Mapping[Job, float],
        get_seconds_left: Callable[[], float],
        get_first_seconds_left: Callable[[], float],
        *,
        accepts_partial_result: bool,
    ) -> None:
        """With `accepts_partial_result` the first job starts whatever its estimate, and is stopped at its deadline."""
        super().__init__(name, estimated_seconds, get_seconds_left)
        self._first_job, self._get_first_seconds_left = next(iter(estimated_seconds)), get_first_seconds_left
        self._accepts_partial_result = accepts_partial_result

    def get_decision(self, job: Job, job_seconds_left: float) -> Decision:
        decision = super().get_decision(job, job_seconds_left)
        is_partial = decision == "cancel" and job is self._first_job and self._accepts_partial_result
        return "finish" if is_partial else decision

    def _fits(self, job: Job, seconds: float) -> bool:
        if job is not self._first_job:
            return super()._fits(job, seconds)
        return (0 if self._accepts_partial_result else seconds) <= self._get_first_seconds_left()


class Executor(Protocol):
    def run_jobs(self, queue: JobQueue) -> None:
        """Returns when each job has a result or was skipped."""


def to_exception(failure: Failure, prefix: str = "") -> Exception:
    return (InputError if failure.cause == "input" else RunError)(prefix + failure.message)
