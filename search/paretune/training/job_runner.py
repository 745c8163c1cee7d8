"""A worker's jobs in progress. Each step does a slice of work, so that the driver can intervene in between."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from paretune.metrics.scoring import Scorer
from paretune.training.checkpoint import Weights
from paretune.training.device import is_out_of_memory, make_failure, use_float32
from paretune.training.distillation import label_rows
from paretune.training.factory import TrainerFactory
from paretune.training.fold_training import FoldTraining
from paretune.training.jobs import (
    ExportJob,
    FoldJob,
    Job,
    JobResult,
    LabelingJob,
    TrainingJob,
    WorkerCommands,
    WorkerContext,
    WorkerUpdate,
    is_intermediate,
)
from paretune.training.keras_model import (
    build_keras_model,
    export_model,
    has_time_for_latency,
    measure_latency_ms,
)
from paretune.training.running_job import RunningJob
from paretune.training.trainer import VectorizedTrainer

STEP_SECONDS = 1.0
_CALL_SECONDS = 0.25  # folds take turns, so that all are about as far along if the driver ends the job
_MAX_BACKLOG_FRACTION = 0.3  # of the stage's time left
_MAX_MEMBERS_PER_SLOT = 2

Queue = dict[FoldTraining, int]  # the folds that wait for a trainer, with their job ids


class JobRunner:
    def __init__(self, context: WorkerContext, *, stack_size: int = 1) -> None:
        """`stack_size` is the most jobs to hold at once. Above 1, dense networks train in stacks."""
        self.factory = TrainerFactory(context, stack_size=stack_size)
        self._dataset, self._search, self._stack_size = context.dataset, context.config.search, stack_size
        self._scorer = Scorer.from_config(context.dataset, context.config, context.code)
        self._jobs: dict[int, RunningJob] = {}
        self._results: dict[int, JobResult] = {}
        self._warnings: dict[str, None] = {}
        self._skipped_calls: Counter[VectorizedTrainer] = Counter()
        self._recent_job_seconds: deque[float] = deque(maxlen=32)
        self._will_compile = False

    @use_float32()
    def step(self, commands: WorkerCommands) -> WorkerUpdate:
        self._results, previous_warning_count = {}, len(self._warnings)
        for job_id in commands.cancel:
            self._jobs.pop(job_id, None)
        for job_id in commands.finish:
            if job_id in self._jobs:
                with self._fail_on_error(job_id):
                    self._report(job_id, self._jobs[job_id].make_result(is_final=True))
        for job_id, job in commands.start.items():
            with self._fail_on_error(job_id):
                self._start(job_id, job, commands.stage_seconds_left)
        if self._will_compile:
            self._compile_next()
        self._train(min(STEP_SECONDS, max(commands.stage_seconds_left, _CALL_SECONDS)))
        self._will_compile = any(not trainer.function.is_compiled for trainer in self._get_trainers())
        for stack in set(self.factory.stacks.values()) - self._get_trainers():
            stack.release_tables()
        return WorkerUpdate(
            results=self._results,
            seconds_left=self._estimate_seconds_left(),
            free_slot_count=self._count_free_slots(commands.stage_seconds_left),
            will_compile=self._will_compile,
            warnings=list(self._warnings)[previous_warning_count:],
        )

    @contextmanager
    def _fail_on_error(self, job_id: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever a configuration or the user's code raises is that job's result
            self._report(job_id, make_failure(error))

    def _report(self, job_id: int, result: JobResult) -> None:
        self._results[job_id] = result
        if not is_intermediate(result):
            self._jobs.pop(job_id, None)

    def _start(self, job_id: int, job: Job, seconds_left: float) -> None:
        if isinstance(job, ExportJob):
            self.factory.fold_cache.clear()  # training is over, and the test predictions need the memory
            result = export_model(
                self._scorer,
                self.factory.make_network,
                job,
                seconds_left,
                measures_latency=self._search.uses_latency
                or has_time_for_latency(self._dataset, self._search),
            )
            self._report(job_id, result)
            return
        if isinstance(job, LabelingJob):
            self._report(job_id, label_rows(self._dataset, self.factory.make_network, job))
            return
        assert isinstance(job, TrainingJob)
        fold_job = job.fold_jobs[0]
        has_fixed_epochs = (
            job.last_epoch or fold_job.stop_epoch or fold_job.trial_config == self.factory.baseline
        )
        self._jobs[job_id] = running = RunningJob(
            job,
            self.factory.start_folds(job.fold_jobs, seconds_left),
            self._scorer,
            self._measure_latency if self._search.uses_latency else None,
            stops_on_plateau=self._search.early_stopping and not has_fixed_epochs,
        )
        self._warnings |= dict.fromkeys(running.bindings[0].fold.network.warnings)
        self._recent_job_seconds.append(_estimate_seconds([running], is_full=True))

    def _measure_latency(self, job: FoldJob, weights: Weights) -> float:
        model, _ = build_keras_model(self._dataset, self.factory.make_network, [(job, weights)])
        return measure_latency_ms(model, self._dataset)

    def _get_trainers(self) -> set[VectorizedTrainer]:
        return {binding.trainer for job in self._jobs.values() for binding in job.bindings}

    def _get_queues(self) -> dict[VectorizedTrainer, Queue]:
        """Each queue has the oldest job first, and within a job the fold that is furthest behind."""
        queues: dict[VectorizedTrainer, Queue] = defaultdict(dict)
        for job_id, job in self._jobs.items():
            stop_epoch = job.next_stop_epoch
            for binding in sorted(job.bindings, key=lambda binding: binding.fold.epoch):
                if binding.fold.epoch < stop_epoch:
                    queues[binding.trainer][binding.fold] = job_id
        return queues

    def _compile_next(self) -> None:
        for trainer, queue in self._get_queues().items():
            if not trainer.function.is_compiled:
                fold, job_id = next(iter(queue.items()))
                with self._recover_from_error(trainer, {job_id}):
                    trainer.compile(fold)
                return

    def _train(self, seconds: float) -> None:
        """Calls the compiled programs in turn, until `seconds` have passed or a job has a result."""
        deadline = time.monotonic() + seconds
        while not self._results:
            queues = {
                trainer: queue
                for trainer, queue in self._get_queues().items()
                if trainer.function.is_compiled
            }
            if not queues:
                return
            trainer = self._choose_trainer(queues)
            self._call_trainer(trainer, queues[trainer], min(_CALL_SECONDS, deadline - time.monotonic()))
            if time.monotonic() + _CALL_SECONDS / 4 > deadline:
                return

    def _choose_trainer(self, queues: dict[VectorizedTrainer, Queue]) -> VectorizedTrainer:
        """Prefers full stacks, so that others fill up as they wait, but lets none wait for ever."""
        self._skipped_calls = Counter({trainer: self._skipped_calls[trainer] + 1 for trainer in queues})
        trainer = max(
            queues,
            key=lambda trainer: (
                min(len(queues[trainer]) / trainer.slot_count, 1) ** 3 * self._skipped_calls[trainer]
            ),
        )
        self._skipped_calls[trainer] = 0
        return trainer

    def _call_trainer(self, trainer: VectorizedTrainer, queue: Queue, seconds: float) -> None:
        first_id = next(iter(queue.values()))
        is_isolated = self._jobs[first_id].is_isolated
        members = trainer.select_members(
            [
                fold
                for fold, job_id in queue.items()
                if job_id == first_id or not (is_isolated or self._jobs[job_id].is_isolated)
            ]
        )
        job_ids = {queue[member] for member in members}
        with self._recover_from_error(trainer, job_ids):
            step_count = min(
                member.count_steps_until(self._jobs[queue[member]].next_stop_epoch) for member in members
            )
            trainer.train(members, step_count, seconds)
        for job_id in sorted(job_ids & self._jobs.keys()):
            with self._fail_on_error(job_id):
                if result := self._jobs[job_id].poll():
                    self._report(job_id, result)

    @contextmanager
    def _recover_from_error(self, trainer: VectorizedTrainer, job_ids: set[int]) -> Iterator[None]:
        """A failed call leaves its members' state as it was, so it can be repeated with fewer of them."""
        try:
            yield
        except Exception as error:
            if is_out_of_memory(error) and trainer.slot_count > 1:
                trainer.shrink()
            elif len(job_ids) > 1:
                for job_id in job_ids:
                    self._jobs[job_id].is_isolated = True
            else:
                self._report(min(job_ids), make_failure(error))

    def _estimate_seconds_left(self) -> dict[int, float]:
        backlog = _estimate_seconds(list(self._jobs.values()))
        trainer_count = max(len(self._get_trainers() & set(self.factory.stacks.values())), 1)
        return {
            job_id: min(backlog, trainer_count * _estimate_seconds([job]))
            for job_id, job in self._jobs.items()
        }

    def _count_free_slots(self, stage_seconds_left: float) -> int:
        """Asks for jobs while the stacks can use them, and the backlog will end well within the stage."""
        if not self._jobs and not self.factory.stacks:
            return 1
        stacks = set(self.factory.stacks.values())
        if not self._get_trainers() <= stacks:
            return 0
        member_count = sum(len(job.bindings) for job in self._jobs.values())
        free_members = _MAX_MEMBERS_PER_SLOT * sum(stack.slot_count for stack in stacks) - member_count
        free_seconds = _MAX_BACKLOG_FRACTION * stage_seconds_left - _estimate_seconds(
            list(self._jobs.values())
        )
        count = min(
            self._stack_size - len(self._jobs),
            free_members / self.factory.fold_cache.fold_count,
            free_seconds / max(float(np.mean(self._recent_job_seconds or 0)), 1e-3),
        )
        return math.floor(max(count, 0 if self._jobs else 1))


def _estimate_seconds(jobs: Sequence[RunningJob], *, is_full: bool = False) -> float:
    """The time to complete `jobs`; with `is_full`, their share of it in full stacks. An unknown speed counts as 0."""
    steps: dict[VectorizedTrainer, list[int]] = defaultdict(list)
    for job in jobs:
        for binding in job.bindings:
            steps[binding.trainer].append(job.count_steps_left(binding))
    return sum(
        trainer.step_seconds * max(sum(counts) / trainer.slot_count, 0 if is_full else max(counts))
        for trainer, counts in steps.items()
        if math.isfinite(trainer.step_seconds)
    )
