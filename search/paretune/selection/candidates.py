"""Models that may be exported, and the jobs that train their networks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from paretune.data.dataset import Dataset, Split
from paretune.metrics.predictions import Predictions
from paretune.pareto.objective import Metrics, Objective
from paretune.search.stages import Executor, JobQueue
from paretune.selection.noise import SeedNoise
from paretune.storage.ranking import get_errors
from paretune.storage.records import NetworkSource, TrialRecord
from paretune.storage.run import Run
from paretune.storage.trial_store import load_checkpoint
from paretune.training.checkpoint import Checkpoint, LearningCurves, Weights
from paretune.training.jobs import FoldJob, Job, JobResult, TrainingJob, TrainingResult, make_fold_jobs

_REFIT_ERROR_RATIO = 1.5
_REFIT_ERROR_MARGIN = 0.005  # as a fraction of the dummy predictor's error


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    trial: TrialRecord
    source: NetworkSource
    fold_job: FoldJob
    weights: Weights
    parameters: int


@dataclass(eq=False)
class ModelCandidate:
    name: str
    networks: list[TrainedNetwork]  # what the exported file averages
    predictions: Predictions  # on the validation rows; `metrics` holds their scores
    metrics: Metrics
    curves: LearningCurves | None  # of the first network's trial, from the search
    validated_networks: list[TrainedNetwork] = field(default_factory=list)  # of the first fold, not refitted
    # For distillation: a re-evaluated trial's network for each fold, and its predictions in the search.
    fold_networks: list[TrainedNetwork] = field(default_factory=list)
    search_predictions: Predictions | None = None

    @property
    def trial(self) -> TrialRecord:
        return self.networks[0].trial

    @property
    def values(self) -> dict[str, float]:
        return self.metrics.values | {"parameters": sum(network.parameters for network in set(self.networks))}


@dataclass
class Selection:
    models: list[ModelCandidate]  # the most important first
    baseline: ModelCandidate | None = None
    reevaluated: list[ModelCandidate] = field(default_factory=list)
    ensemble: list[TrainedNetwork] = field(default_factory=list)  # what is distilled; it may be one network
    seed_noise: SeedNoise = field(default_factory=SeedNoise)
    # How much the best trial's scalarized error gains from being selected on the rows that score it.
    trial_optimism: float = 0.0

    @property
    def is_reevaluated(self) -> bool:
        return bool(self.reevaluated)


def make_training_job(trial: TrialRecord, source: NetworkSource, dataset: Dataset) -> TrainingJob:
    """A job after the search stops at the search's best epoch, so its validation rows select nothing."""
    if source.stage == "search":
        fold_jobs = make_fold_jobs(trial.trial_config, dataset.get_splits("search"), trial.seed)
        return TrainingJob(fold_jobs, last_epoch=trial.epochs)
    splits = [Split("refit")] if source.stage == "refit" else dataset.get_splits(source.stage)
    return TrainingJob(
        make_fold_jobs(trial.trial_config, splits, trial.seed, source.attempt, trial.best_epoch)
    )


def make_candidate(
    trial: TrialRecord, source: NetworkSource, job: TrainingJob, result: JobResult | None
) -> ModelCandidate | None:
    """None if the job was skipped, failed or diverged."""
    if not isinstance(result, TrainingResult) or result.state == "diverged" or result.checkpoint is None:
        return None
    candidate = _wrap_checkpoint(trial, source, job, result.checkpoint, result.metrics)
    candidate.fold_networks = [
        replace(candidate.networks[0], fold_job=fold_job, weights=weights)
        for fold_job, weights in zip(job.fold_jobs, result.fold_weights, strict=False)
    ]
    return candidate


def has_converged(refit: ModelCandidate, candidate: ModelCandidate, objectives: Sequence[Objective]) -> bool:
    """A refit is exported with `candidate`'s scores, so it must reach them on rows that it trained on."""
    objectives = [objective for objective in objectives if objective.key in refit.metrics.validation]
    if not objectives:
        return True
    errors, expected = get_errors([refit, candidate], objectives).mean(axis=1)
    return bool(errors <= _REFIT_ERROR_RATIO * expected + _REFIT_ERROR_MARGIN)


def load_search_candidates(
    run: Run, trials: Sequence[TrialRecord], dataset: Dataset, executor: Executor
) -> list[ModelCandidate]:
    """The trials with their weights from the search. One that has no checkpoint is trained again."""
    sources = [NetworkSource(trial=trial.number) for trial in trials]
    jobs = [make_training_job(trial, source, dataset) for trial, source in zip(trials, sources, strict=True)]
    checkpoints = [load_checkpoint(run, trial) for trial in trials]
    missing: list[Job] = [
        job for job, checkpoint in zip(jobs, checkpoints, strict=True) if checkpoint is None
    ]
    results = run_required_jobs("retraining", missing, executor)
    candidates = [
        _wrap_checkpoint(trial, source, job, checkpoint, Metrics.model_validate(dict(trial)))
        if checkpoint
        else make_candidate(trial, source, job, results.get(job))
        for trial, source, job, checkpoint in zip(trials, sources, jobs, checkpoints, strict=True)
    ]
    return [candidate for candidate in candidates if candidate]


def run_required_jobs(name: str, jobs: Sequence[Job], executor: Executor) -> dict[Job, JobResult]:
    queue = JobQueue(name, dict.fromkeys(jobs, 0.0), lambda: float("inf"), required_count=len(jobs))
    executor.run_jobs(queue)
    return queue.results


def _wrap_checkpoint(
    trial: TrialRecord, source: NetworkSource, job: TrainingJob, checkpoint: Checkpoint, metrics: Metrics
) -> ModelCandidate:
    network = TrainedNetwork(trial, source, job.fold_jobs[0], checkpoint.weights, metrics.parameters)
    return ModelCandidate(
        str(trial.number), [network], checkpoint.predictions, metrics, checkpoint.curves, [network]
    )
