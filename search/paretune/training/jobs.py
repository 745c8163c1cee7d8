"""The messages between the driver and a worker. Importing this module does not load TensorFlow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from paretune.config.schema import ResolvedConfig
from paretune.config.trial_config import TrialConfig
from paretune.data.dataset import Dataset, Split
from paretune.features.augmentation import SoftTargets
from paretune.metrics.predictions import Predictions
from paretune.pareto.objective import Metrics
from paretune.training.checkpoint import Checkpoint, LearningCurves, Weights
from paretune.user_code import UserCode

_MAX_VALIDATIONS = 100


@dataclass(frozen=True)
class FoldJob:
    trial_config: TrialConfig
    split: Split
    seed: int
    stop_epoch: int | None = None  # if set, train to this epoch and keep its weights instead of the best
    soft_targets: SoftTargets | None = None  # set for a student, which trains on these instead of the labels

    @property
    def epochs(self) -> int:
        return self.stop_epoch or self.trial_config.epochs

    @property
    def validation_stride(self) -> int:
        """Epochs between validations. The last epoch always has one."""
        return self.stop_epoch or -(-self.trial_config.epochs // _MAX_VALIDATIONS)


def make_fold_jobs(
    trial_config: TrialConfig,
    splits: Sequence[Split],
    seed: int,
    attempt: int = 0,
    stop_epoch: int | None = None,
) -> tuple[FoldJob, ...]:
    """Trials of one search share their seeds, so that they differ by their hyperparameters alone."""
    seeds = np.random.SeedSequence([seed, attempt]).generate_state(len(splits)).tolist()
    return tuple(
        FoldJob(trial_config, split, fold_seed, stop_epoch)
        for split, fold_seed in zip(splits, seeds, strict=True)
    )


@dataclass(frozen=True)
class WorkerContext:
    """What a worker receives once."""

    dataset: Dataset
    config: ResolvedConfig
    code: UserCode


@dataclass(frozen=True)
class ScriptContext:
    """What a worker receives once, in a search of the user's `train` function."""

    config: ResolvedConfig
    code: UserCode
    metric_keys: list[str]  # the objectives first
    report_timeout: float  # the seconds allowed between two reports


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """One configuration, trained once for each fold."""

    fold_jobs: tuple[FoldJob, ...]
    rung_epochs: tuple[int, ...] = ()  # the epochs at which to send an intermediate result
    last_epoch: int | None = None  # set to reproduce a trial that ended at this epoch
    returns_fold_weights: bool = False


@dataclass(frozen=True, eq=False)
class ScriptJob:
    """One call of the user's `train` function."""

    params: dict[str, Any]
    seed: int


@dataclass(frozen=True, eq=False)
class ImportanceRequest:
    rows: np.ndarray  # held out from the networks
    thresholds: dict[str, float]
    seconds: float
    networks: tuple[tuple[FoldJob, Weights], ...] = ()  # if any, measured instead of the exported ones


@dataclass
class ImportanceResult:
    by_column: dict[str, dict[str, tuple[float, float]]]  # then by head: importance and standard error
    row_count: int


@dataclass(frozen=True, eq=False)
class ExportJob:
    """One Keras file that averages these networks. A network that is listed twice has twice the weight."""

    networks: tuple[tuple[FoldJob, Weights], ...]
    importance: ImportanceRequest | None = None


@dataclass(frozen=True, eq=False)
class LabelingJob:
    """The mean prediction of these networks on `row_count` augmented copies of the training rows of `split`."""

    networks: tuple[tuple[FoldJob, Weights], ...]
    split: Split
    row_count: int


@dataclass(frozen=True)
class TrainingResult:
    """A job's scores at its best epoch so far. The state `running` marks an intermediate result."""

    state: Literal["running", "complete", "stopped", "diverged"]
    metrics: Metrics
    curves: LearningCurves
    epoch_count: float  # trained so far
    best_epoch: int  # over all folds
    seconds: float  # of training, without compilation
    device: str
    rung_index: int | None = None  # set where the pruner is to be consulted
    checkpoint: Checkpoint | None = None  # in a final result
    fold_weights: tuple[Weights, ...] = ()  # of every fold, with `TrainingJob.returns_fold_weights`


@dataclass(frozen=True)
class ExportResult:
    file: bytes
    parameters: int
    latency_ms: float | None
    test: Predictions  # by the Keras model itself
    training: Predictions  # on a sample of the training rows
    importance: ImportanceResult | None = None


@dataclass(frozen=True)
class Failure:
    message: str
    cause: Literal["input", "memory", "other"] = "other"
    traceback: str = ""


Job = TrainingJob | ScriptJob | ExportJob | LabelingJob
JobResult = TrainingResult | ExportResult | SoftTargets | Failure


@dataclass
class WorkerCommands:
    """Jobs are keyed by job id. `cancel` is applied first, then `finish`, then `start`."""

    start: dict[int, Job] = field(default_factory=dict)
    finish: list[int] = field(default_factory=list)  # to return in the state `stopped`, with a checkpoint
    cancel: list[int] = field(default_factory=list)  # to discard without a result
    stage_seconds_left: float = math.inf


@dataclass
class WorkerUpdate:
    results: dict[int, JobResult] = field(default_factory=dict)
    seconds_left: dict[int, float] = field(default_factory=dict)  # an estimate for each unfinished job
    free_slot_count: int = 0  # how many more jobs the next step can start
    will_compile: bool = False  # the next step compiles a program, so the worker timeout must not apply
    warnings: list[str] = field(default_factory=list)  # for the user


class Runner(Protocol):
    def step(self, commands: WorkerCommands) -> WorkerUpdate:
        """Applies the commands and works for about a second, or until a job has a result."""


def is_intermediate(result: JobResult) -> bool:
    return isinstance(result, TrainingResult) and result.state == "running"
