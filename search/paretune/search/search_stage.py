"""The stage that runs the trials: it asks the sampler, consults the pruner and records each result."""

import math
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from optuna.samplers import BaseSampler

from paretune.config.constraint import COSTS
from paretune.config.search_space import Params, SearchSpace
from paretune.config.trial_config import TrialConfig
from paretune.data.dataset import Split
from paretune.pareto.objective import get_head_priorities
from paretune.search.budget import TimePolicy
from paretune.search.pruner import ParetoPruner, get_rung_epochs
from paretune.search.sampler import Sampler
from paretune.search.stages import Decision, Stage, to_exception
from paretune.storage.ranking import get_errors, get_total_violation
from paretune.storage.records import TrialRecord
from paretune.storage.trial_store import TrialStore
from paretune.training.checkpoint import LearningCurves
from paretune.training.jobs import (
    Failure,
    Job,
    JobResult,
    ScriptJob,
    TrainingJob,
    TrainingResult,
    make_fold_jobs,
)

_MAX_SIMILAR_FAILURES = 3
_MAX_OVERTIME_TRIALS = 5
MIN_REEVALUATION_COUNT = 8


class TrialListener(Protocol):
    def on_trial_recorded(self, record: TrialRecord, curves: LearningCurves | None) -> None: ...


@dataclass
class RunningTrial:
    params: Params
    trial_config: TrialConfig
    is_baseline: bool = False
    rung_errors: list[list[float]] = field(default_factory=list)


class SearchStage(Stage):
    label = "searching"

    def __init__(
        self,
        store: TrialStore,
        splits: list[Split],
        policy: TimePolicy,
        custom_sampler: BaseSampler | None = None,
        listeners: Sequence[TrialListener] = (),
    ) -> None:
        super().__init__()
        self._store, self._splits, self._policy, self._listeners = store, splits, policy, listeners
        self._run, self._budget, self._search = store.run, policy.budget, store.run.config.search
        self._space, objectives = SearchSpace(self._run.config), self._run.info.objectives
        self._sampler = Sampler(self._space, self._search, objectives, store.trials, custom_sampler)
        self._pruner = ParetoPruner(get_head_priorities(objectives))
        for record in store.trials:
            for rung_index, errors in enumerate(record.rung_errors):
                self._pruner.record(rung_index, errors, record.trial_config)
        self._initial_trials = deque(self._make_initial_trials())
        self._running: dict[Job, RunningTrial] = {}
        self._early_failures: list[tuple[RunningTrial, Failure, str]] = []
        self._started_count = len(store.trials)
        first_number = int(self._run.config.baseline is not None)
        self._next_number = max([first_number, *(record.number + 1 for record in store.trials)])
        self._time_offset = (
            max((t.finished_at for t in store.trials), default=0) - self._budget.elapsed_seconds
        )
        self._is_exhausted = self._is_out_of_time = self._has_result = False

    @property
    def seconds_left(self) -> float:
        front_size, self._policy.parameter_count = len(self._store.front), self._estimate_parameter_count()
        reevaluation_count = get_reevaluation_count(self._store)
        return self._policy.get_search_seconds_left(self._store.top_trials, front_size, reevaluation_count)

    def get_params(self, job: Job) -> Params:
        return self._running[job].params

    def can_start(self, job: Job) -> bool:
        # However late it is, the run must leave a model.
        return not self._budget.is_interrupted and not (self._check_time_limit() and self._store.top_trials)

    def should_prune(self, job: Job, result: TrainingResult) -> bool:
        trial = self._running[job]
        if result.rung_index is None or trial.is_baseline or not self._search.early_stopping:
            return False
        cost_constraints = [constraint for constraint in self._run.constraints if constraint.key in COSTS]
        # No training makes a network smaller or faster.
        if get_total_violation(result.metrics, cost_constraints) > 0:
            return any(get_total_violation(record, cost_constraints) == 0 for record in self._store.front)
        if result.rung_index != len(trial.rung_errors):  # a retry is passing the rung again
            return False
        errors = get_errors([result.metrics], self._run.info.objectives)[0].clip(max=1e30).tolist()
        is_pruned = self._pruner.should_prune(result.rung_index, errors, trial.trial_config)
        self._pruner.record(result.rung_index, errors, trial.trial_config)
        trial.rung_errors.append(errors)
        return is_pruned

    def get_decision(self, job: Job, job_seconds_left: float) -> Decision:
        has_model = bool(self._store.top_trials)
        if self._budget.is_interrupted:
            return "cancel" if has_model else "finish"
        if not self._check_time_limit() or self._policy.can_overrun_search(
            job_seconds_left, self.seconds_left
        ):
            return "continue"
        # A script can only finish at its next report, which may be far off.
        return "cancel" if has_model and isinstance(job, ScriptJob) else "finish"

    def tell(self, job: Job, result: JobResult, node: str) -> TrialRecord | None:
        """An intermediate result marks a pruned trial. Returns None for a failure that is not recorded yet."""
        assert isinstance(result, TrainingResult | Failure)
        trial = self._running.pop(job)
        if isinstance(result, Failure) and not self._has_result:
            self._defer_failure(trial, result, node)
            return None
        self._has_result = True
        self._record_early_failures()
        return self._record(trial, result, node)

    def finish(self) -> None:
        """Raises if every trial of the run has failed."""
        if self._early_failures and not self._store.trials:
            raise self._describe_early_failures()
        self._record_early_failures()

    def _record_early_failures(self) -> None:
        while self._early_failures:
            self._record(*self._early_failures.pop(0))

    def _describe_early_failures(self) -> Exception:
        count = len(self._early_failures)
        prefix = f"The first {f'{count} trials' if count > 1 else 'trial'} failed. "
        return to_exception(self._early_failures[0][1], prefix)

    def _create_job(self) -> Job | None:
        if (
            self._budget.is_interrupted
            or self._started_count >= self._budget.trial_limit
            or self._is_exhausted
        ):
            return None
        may_yield_model = (
            self._store.top_trials or self._running or self._started_count >= _MAX_OVERTIME_TRIALS
        )
        if self._check_time_limit() and may_yield_model:
            return None
        if self._initial_trials:
            trial = self._initial_trials.popleft()
        elif suggestion := self._sampler.ask():
            trial = RunningTrial(*suggestion)
        else:
            self._is_exhausted = True
            return None
        job = self._make_job(trial)
        self._running[job] = trial
        self._started_count += 1
        return job

    def _make_job(self, trial: RunningTrial) -> Job:
        if self._run.config.train:
            return ScriptJob(trial.trial_config.build_arguments, self._search.seed)
        fold_jobs = make_fold_jobs(trial.trial_config, self._splits, self._search.seed)
        can_be_pruned = self._search.early_stopping and not trial.is_baseline
        rung_epochs = get_rung_epochs(fold_jobs[0].epochs, fold_jobs[0].validation_stride)
        return TrainingJob(fold_jobs, rung_epochs if can_be_pruned else ())

    def _make_initial_trials(self) -> list[RunningTrial]:
        trials = [RunningTrial(p, self._space.to_trial_config(p)) for p in self._run.info.initial_params]
        if baseline := self._space.get_baseline():
            trials.insert(0, RunningTrial(*baseline, is_baseline=True))
        return [trial for trial in trials if self._sampler.register_if_new(trial.trial_config)]

    def _estimate_parameter_count(self) -> int:
        """Of the best trial or, while there is none, of the largest running one."""
        if self._store.front or self._run.config.train:
            return sum(trial.parameters for trial in self._store.front[:1])
        input_count = len(self._run.info.inputs)
        counts = (trial.trial_config.count_dense_weights(input_count, 0) for trial in self._running.values())
        return max(counts, default=0)

    def _check_time_limit(self) -> bool:
        """Once the time is up it stays so, although the reserve for later stages can shrink."""
        self._is_out_of_time = self._is_out_of_time or self.seconds_left <= 0
        return self._is_out_of_time

    def _defer_failure(self, trial: RunningTrial, failure: Failure, node: str) -> None:
        """Until one trial of this start works, failures stay out of the study and so out of the budget."""
        self._early_failures.append((trial, failure, node))
        causes = [_get_cause(failure.message) for _, failure, _ in self._early_failures]
        # A cause that an earlier start saw beside working trials depends on the configuration.
        is_known = any(_get_cause(record.error or "") == causes[-1] for record in self._store.trials)
        if causes.count(causes[-1]) >= _MAX_SIMILAR_FAILURES and not is_known:
            raise self._describe_early_failures()

    def _record(self, trial: RunningTrial, result: TrainingResult | Failure, node: str) -> TrialRecord:
        record = TrialRecord(
            number=0 if trial.is_baseline else self._next_number,
            is_baseline=trial.is_baseline,
            params=trial.params,
            trial_config=trial.trial_config,
            seed=self._search.seed,
            finished_at=self._budget.elapsed_seconds + self._time_offset,
            node=node,
            rung_errors=trial.rung_errors,
            **self._describe_result(result),
        )
        self._next_number += not trial.is_baseline
        self._store.add(record, None if isinstance(result, Failure) else result.checkpoint)
        self._sampler.tell(record)
        for listener in self._listeners:
            listener.on_trial_recorded(record, None if isinstance(result, Failure) else result.curves)
        return record

    def _describe_result(self, result: TrainingResult | Failure) -> dict[str, Any]:
        if isinstance(result, Failure):
            return {"state": "failed", "error": result.message}
        fields = dict(result.metrics) | {
            "state": "stopped" if result.state == "running" else result.state,
            "epochs": math.ceil(result.epoch_count),
            "best_epoch": result.best_epoch,
            "seconds": result.seconds,
            "device": result.device,
        }
        undefined = [o.key for o in self._run.info.objectives if o.key not in result.metrics.values]
        if undefined and result.state == "running" and not result.metrics.validation:
            return fields | {"state": "diverged"}
        if undefined and result.state != "diverged":
            return fields | {
                "state": "failed",
                "error": f"{undefined[0]} is undefined on the validation rows.",
            }
        return fields


def _get_cause(message: str) -> str:
    return re.sub(r"\d+", "", message)[:80]


def get_reevaluation_count(store: TrialStore) -> int:
    """With a cost among the objectives, the whole front is re-evaluated."""
    return max(MIN_REEVALUATION_COUNT, len(store.front) if store.run.config.search.costs else 0)
