"""Distils the ensemble into small networks (Hinton et al., 2015).

A student is scored as a trial is, by a network for each fold of the re-evaluation. That network's teacher has
neither trained on the fold's validation rows nor been selected by them. The exported student then learns from
the exported ensemble.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paretune.config.trial_config import TrialConfig
from paretune.data.dataset import Split
from paretune.features.augmentation import SoftTargets
from paretune.metrics.scoring import Scorer
from paretune.search.budget import TimePolicy
from paretune.search.stages import Executor, JobQueue
from paretune.selection.candidates import (
    ModelCandidate,
    Selection,
    TrainedNetwork,
    has_converged,
    make_candidate,
    run_required_jobs,
)
from paretune.selection.ensemble import EnsembleSelector
from paretune.selection.students import StudentPlan, design_students, estimate_step_seconds, plan_training
from paretune.storage.records import DISTILLED_PREFIX, NetworkSource, TrialRecord
from paretune.storage.run import Run
from paretune.storage.trial_store import TrialStore
from paretune.training.jobs import Job, JobResult, LabelingJob, TrainingJob, make_fold_jobs

_SHAPE_KEYS = ("trunk", "trunk_width", "trunk_depth", "branches", "branch_width", "branch_depth")
_TIME_FRACTION = 0.2  # of the time that the earlier stages took
_PLANNED_FRACTION = 0.9  # of the available time; the rest is for idle workers and wrong estimates


def should_distill(run: Run) -> bool:
    """By default, only if the user has left the networks' shape to paretune."""
    config, source = run.config, run.info.source
    if config.train or config.model or not config.search.finals or (source and not source.allows_ensemble):
        return False
    if config.search.distill is not None:
        return config.search.distill
    head_keys = [key for head in config.heads.values() for key in head.model_dump(exclude_none=True)]
    has_user_shape = any(f"space.{key}" in run.info.user_config or key in head_keys for key in _SHAPE_KEYS)
    return not has_user_shape and config.search.sampler != "grid"


@dataclass(frozen=True)
class _Teacher:
    split: Split
    networks: Sequence[TrainedNetwork]  # one that is listed twice has twice the weight

    def make_labeling_job(self, row_count: int) -> LabelingJob:
        networks = tuple((network.fold_job, network.weights) for network in self.networks)
        return LabelingJob(networks, self.split, row_count)


class Distillation:
    def __init__(self, store: TrialStore, scorer: Scorer, policy: TimePolicy, executor: Executor) -> None:
        self._store, self._scorer, self._policy, self._executor = store, scorer, policy, executor
        self._run, self._dataset = store.run, scorer.dataset
        self._end_seconds = math.inf

    def train_students(self, selection: Selection) -> list[ModelCandidate]:
        """The students that could be scored in the time, the most important first."""
        budget, start_seconds = self._policy.budget, self._policy.budget.elapsed_seconds
        self._end_seconds = start_seconds + (self._policy.distillation_seconds or math.inf)
        if budget.is_interrupted or (plan := self._plan(selection)) is None:
            return []
        teachers = [*self._select_fold_teachers(selection), _Teacher(Split("refit"), selection.ensemble)]
        labeling_jobs = [teacher.make_labeling_job(plan.row_count) for teacher in teachers]
        results = self._run_jobs("labelling", dict.fromkeys(labeling_jobs, 0.0))
        targets = {
            teacher.split: result
            for teacher, job in zip(teachers, labeling_jobs, strict=True)
            if isinstance(result := results.get(job), SoftTargets)
        }
        if len(targets) < len(teachers):
            return []
        refit_targets, trial = {Split("refit"): targets.pop(Split("refit"))}, selection.ensemble[0].trial
        pairs = [
            (_make_student_job(config, trial, targets), _make_student_job(config, trial, refit_targets))
            for config in plan.trial_configs
        ]
        estimates: dict[Job, float] = {
            job: seconds * len(job.fold_jobs)
            for pair, seconds in zip(pairs, plan.seconds, strict=True)
            for job in pair
        }
        results = self._run_jobs("distilling", estimates)
        students: dict[str, ModelCandidate] = {}
        for job, refit_job in pairs:
            student = _make_student(teachers[0], job, results.get(job))
            refit = _make_student(teachers[-1], refit_job, results.get(refit_job))
            if student and all(objective.key in student.values for objective in self._run.info.objectives):
                if refit and has_converged(refit, student, self._run.info.objectives):
                    student.networks = refit.networks
                student.name = f"{DISTILLED_PREFIX}{student.networks[0].parameters}"
                students.setdefault(student.name, student)
        return list(students.values())

    def _plan(self, selection: Selection) -> StudentPlan | None:
        """As many sizes as the time allows. Sets the time by which their exports must start."""
        policy, dataset = self._policy, self._dataset
        teacher_size = sum(network.parameters for network in set(selection.ensemble))
        teacher = selection.ensemble[0].trial.trial_config
        students = design_students(dataset, teacher, teacher_size, self._run.constraints)
        split_count = len(dataset.get_splits("finals")) + 1
        if math.isinf(policy.budget.seconds):
            trials = [*self._store.trials, *(candidate.trial for candidate in selection.reevaluated)]
            seconds = _PLANNED_FRACTION * _TIME_FRACTION * sum(map(self._estimate_seconds, trials))
            return plan_training(dataset, students, teacher_size, seconds / split_count) if students else None
        ratios = [trial.seconds / self._estimate_seconds(trial) for trial in self._store.top_trials]
        slowdown = max(statistics.median(ratios), 1)  # of these workers, against a nominal core
        for count in range(len(students), 0, -1):
            export_seconds = policy.estimate_export_seconds() * math.ceil(count / policy.worker_count)
            # The splits of one student train on one worker, so few students cannot use many workers.
            capacity = min(policy.worker_count, count * split_count / (split_count - 1)) / split_count
            available_seconds = (self._get_seconds_left() - export_seconds) * capacity / slowdown
            typical_seconds = (
                (_TIME_FRACTION * policy.budget.elapsed_seconds - export_seconds) * capacity / slowdown
            )
            seconds = _PLANNED_FRACTION * min(available_seconds, typical_seconds)
            plan = plan_training(dataset, students[:count], teacher_size, seconds)
            if plan.labeling_seconds + sum(plan.seconds) <= available_seconds:
                self._end_seconds = policy.budget.elapsed_seconds + self._get_seconds_left() - export_seconds
                return plan
        return None

    def _estimate_seconds(self, trial: TrialRecord) -> float:
        """Of its training in the search, on a nominal core."""
        batch_size = trial.trial_config.batch_size
        row_count = self._run.info.row_counts["training"] * self._run.search_row_fraction
        step_count = (
            trial.epochs * math.ceil(row_count / batch_size) * len(self._dataset.get_splits("search"))
        )
        return step_count * estimate_step_seconds(self._dataset, trial.parameters, batch_size)

    def _select_fold_teachers(self, selection: Selection) -> list[_Teacher]:
        """Selects by the search's predictions outside the fold, or takes every network if there are none."""
        selector = EnsembleSelector(self._scorer, self._run.info.objectives)
        candidates = [c for c in selection.reevaluated if c.search_predictions]
        teachers = []
        for split in self._dataset.get_splits("finals"):
            held_out = self._dataset.get_validation_rows(split)
            predictions = [
                search.take(~np.isin(search.rows, held_out))
                for candidate in candidates
                if (search := candidate.search_predictions)
            ]
            selected = selection.reevaluated
            if predictions and len(predictions[0].rows):
                selected = [candidates[index] for index in selector.select_networks(predictions)]
            teachers.append(_Teacher(split, [candidate.fold_networks[split.fold] for candidate in selected]))
        return teachers

    def _run_jobs(self, label: str, estimates: Mapping[Job, float]) -> dict[Job, JobResult]:
        queue = JobQueue(label, estimates, self._get_seconds_left)
        self._executor.run_jobs(queue)
        return queue.results

    def _get_seconds_left(self) -> float:
        return min(
            self._policy.get_distillation_seconds_left(len(self._store.front)),
            self._end_seconds - self._policy.budget.elapsed_seconds,
        )


def retrain_student(
    trial_config: TrialConfig,
    source: NetworkSource,
    teacher_networks: Sequence[TrainedNetwork],
    executor: Executor,
) -> TrainedNetwork | None:
    """The network that `source` describes. None if a job fails."""
    teacher = _Teacher(Split(source.stage), teacher_networks)
    labeling_job = teacher.make_labeling_job(source.row_count)
    targets = run_required_jobs("labelling", [labeling_job], executor)[labeling_job]
    if not isinstance(targets, SoftTargets):
        return None
    job = _make_student_job(trial_config, teacher_networks[0].trial, {teacher.split: targets})
    student = _make_student(teacher, job, run_required_jobs("distilling", [job], executor)[job])
    return student.networks[0] if student else None


def _make_student_job(
    trial_config: TrialConfig, trial: TrialRecord, targets: Mapping[Split, SoftTargets]
) -> TrainingJob:
    """It keeps its last epoch, so its validation rows select nothing."""
    fold_jobs = make_fold_jobs(trial_config, list(targets), trial.seed, stop_epoch=trial_config.epochs)
    return TrainingJob(tuple(replace(job, soft_targets=targets[job.split]) for job in fold_jobs))


def _make_student(teacher: _Teacher, job: TrainingJob, result: JobResult | None) -> ModelCandidate | None:
    """`teacher` is that of the job's first split."""
    trial, soft_targets = teacher.networks[0].trial, job.fold_jobs[0].soft_targets
    assert soft_targets is not None
    source = NetworkSource(
        trial=trial.number,
        stage=teacher.split.stage,
        teachers=tuple(network.source for network in teacher.networks),
        row_count=soft_targets.row_count,
    )
    if student := make_candidate(trial, source, job, result):
        student.curves = None  # it validates once
    return student
