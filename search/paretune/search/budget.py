"""The time policy: the limits of a run, and how its time is divided among the stages."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from paretune.config.schema import SearchConfig
from paretune.data.inputs import make_input
from paretune.storage.records import RunInfo, TrialRecord

STARTUP_SECONDS = 7.0  # roughly, for Ray's start and the workers' imports
_DEFAULT_TRIAL_LIMIT, _DEFAULT_SECONDS = 100, 180.0
_UNTIMED_PLANNED_SECONDS = 60.0
_SHUTDOWN_SECONDS = 2.0  # for the cards, the report and stopping Ray
_TYPICAL_REFIT_COUNT = 8
_TYPICAL_EXPORT_COUNT = 6
_ENSEMBLE_EXPORT_COST = 4  # in exports of single networks
_CELL_SECONDS = 6e-8  # to preprocess an input cell, or to decode and score an output
_MULTIPLICATION_SECONDS = 3e-11
# These are fractions of the whole time.
_MAX_REEVALUATION_FRACTION, _MAX_SUBSET_REEVALUATION_FRACTION = 0.55, 0.65
_MAX_EXPORT_FRACTION = 0.25
_DISTILLATION_FRACTION, _SUBSET_DISTILLATION_FRACTION = 0.16, 0.1  # with the students' exports
IMPORTANCE_FRACTION = 0.02
_SEARCH_OVERRUN_FRACTION = 0.03
_EXPORT_OVERRUN_FRACTION = 0.05


@dataclass
class Budget:
    start_time: float  # of the whole command, by `clock`
    trial_limit: float = math.inf
    seconds: float = math.inf
    is_default: bool = False
    is_interrupted: bool = False
    clock: Callable[[], float] = time.monotonic

    @classmethod
    def from_config(cls, search: SearchConfig, start_time: float) -> Self:
        if search.trials is None and search.time is None:
            return cls(start_time, _DEFAULT_TRIAL_LIMIT, _DEFAULT_SECONDS, is_default=True)
        return cls(start_time, search.trials or math.inf, search.time or math.inf)

    @property
    def elapsed_seconds(self) -> float:
        return self.clock() - self.start_time

    @property
    def seconds_left(self) -> float:
        return self.seconds - self.elapsed_seconds

    @property
    def planned_seconds(self) -> float:
        """The time for which the default space is sized."""
        return self.seconds if math.isfinite(self.seconds) else _UNTIMED_PLANNED_SECONDS


class TimePolicy:
    """Each `get_*_seconds_left` is the time until that stage must end, and is infinite without `--time`."""

    def __init__(
        self, budget: Budget, info: RunInfo, fold_count: int, *, reevaluates: bool, row_fraction: float = 1
    ) -> None:
        """`row_fraction` is the part of the training rows that a trial of the search trains on."""
        self.budget, self._info, self._reevaluates = budget, info, reevaluates
        self._uses_subset = row_fraction < 1
        self.worker_count = 1
        self.parameter_count = 0  # of the networks that are likely to be exported
        self._max_model_count = math.inf  # of single networks that there is time to re-evaluate
        self._measured_seconds: dict[int, float] = {}  # of a re-evaluation, by trial number
        self._initial_seconds_left = budget.seconds_left
        self._validation_row_count = info.row_counts["validation"] * fold_count
        self.distills = False  # whether time is reserved for distillation
        self._text_count = sum(make_input(column).is_text for column in info.inputs)
        self._unpacked_count = sum(not column.packed_into for column in info.inputs)
        rows = info.row_counts
        # The cost of one refit, relative to that of one re-evaluation on all folds.
        self._refit_cost = (rows["training"] + rows["validation"]) / max(rows["training"], 1) / fold_count
        # The cost of an epoch on all rows, relative to one in the search. Validation needs no backward pass.
        validation_cost = rows["validation"] / 3
        self._epoch_cost = (rows["training"] + validation_cost) / (
            row_fraction * rows["training"] + validation_cost or 1
        )
        self._preprocessing_seconds = _CELL_SECONDS * rows["training"] * len(info.inputs) * fold_count

    def get_search_seconds_left(
        self, top_trials: Sequence[TrialRecord], front_size: int, reevaluation_count: int
    ) -> float:
        if math.isinf(self.budget.seconds):
            return math.inf
        if self._reevaluates and top_trials:
            seconds = self.estimate_reevaluation_seconds(top_trials[0]) * (1 + self._refit_cost)
            capacity = _MAX_REEVALUATION_FRACTION * self.budget.seconds * self.worker_count
            self._max_model_count = max(capacity // max(seconds, 1e-3), 1)
        export_seconds = self._get_export_reserve(front_size) + self.distillation_seconds
        available = min(0.9 * self.budget.seconds, self._initial_seconds_left) - export_seconds
        if reserve := self._get_reevaluation_reserve(top_trials, reevaluation_count, available):
            return self.budget.seconds_left - export_seconds - reserve
        if not top_trials:  # the trial that is stopped for the export must be validated first
            reserve = 2 * self._estimate_prediction_seconds(self._validation_row_count, self.parameter_count)
        return self.budget.seconds_left - self._get_export_reserve(front_size, has_ensemble=False) - reserve

    def can_overrun_search(self, job_seconds_left: float, search_seconds_left: float) -> bool:
        """Whether a trial is so near its end that it may run past the end of the search."""
        return job_seconds_left <= search_seconds_left + _SEARCH_OVERRUN_FRACTION * self.budget.seconds

    def get_refit_seconds_left(self, front_size: int) -> float:
        return self.get_distillation_seconds_left(front_size) - self.distillation_seconds

    @property
    def distillation_seconds(self) -> float:
        """The time that is reserved for training and exporting students; 0 without `--time`."""
        is_reserved = self.distills and math.isfinite(self.budget.seconds)
        fraction = _SUBSET_DISTILLATION_FRACTION if self._uses_subset else _DISTILLATION_FRACTION
        return fraction * self.budget.seconds if is_reserved else 0.0

    def get_distillation_seconds_left(self, front_size: int) -> float:
        """Until the other models' exports must start."""
        if self.budget.is_interrupted:
            return -math.inf
        return self.budget.seconds_left - self._get_export_reserve(front_size)

    def get_refit_reserve(self, trials: Sequence[TrialRecord], front_size: int) -> float:
        """The seconds that the re-evaluation of `trials` leaves for the refits, without crowding out the first."""
        seconds = self.get_refit_seconds_left(front_size)
        if math.isinf(seconds):
            return 0.0
        reserve = seconds * self._refit_cost / (0.8 + self._refit_cost)
        if self._uses_subset:  # few rows are held out, so a further candidate gains more than a further refit
            reserve = min(reserve, 1.1 * max(map(self.estimate_refit_seconds, trials[:3])))
        return max(min(reserve, seconds - 1.1 * self.estimate_reevaluation_seconds(trials[0])), 0)

    def get_export_seconds_left(self) -> float:
        return self.budget.seconds_left + _EXPORT_OVERRUN_FRACTION * self.budget.seconds - _SHUTDOWN_SECONDS

    def estimate_reevaluation_seconds(self, trial: TrialRecord) -> float:
        """It trains on all rows, and only up to the search's best epoch."""
        epoch_fraction = max(trial.best_epoch / max(trial.epochs, 1), 0.2)
        seconds = self._measured_seconds.get(trial.number, trial.seconds * epoch_fraction * self._epoch_cost)
        return self._preprocessing_seconds + seconds

    def record_reevaluations(self, seconds_by_trial: Mapping[int, float]) -> None:
        """Replaces the estimates of the refits and exports by what the re-evaluation has shown."""
        self._measured_seconds, self._max_model_count = dict(seconds_by_trial), len(seconds_by_trial)

    def estimate_refit_seconds(self, trial: TrialRecord) -> float:
        return self.estimate_reevaluation_seconds(trial) * self._refit_cost

    def estimate_export_seconds(self, parameter_count: int = 0, network_count: int = 1) -> float:
        """For one model: building and saving its layers, and predicting and scoring the test rows."""
        info = self._info
        input_seconds = 1e-4 * len(info.inputs) + 6e-3 * self._unpacked_count + 8e-6 * self._unpacked_count**2
        layer_seconds = 0.2 + 0.02 * len(info.heads) + input_seconds + 0.5 * self._text_count
        return layer_seconds * (1 + network_count) / 2 + self._estimate_prediction_seconds(
            info.row_counts["test"], parameter_count, network_count
        )

    def _estimate_prediction_seconds(
        self, row_count: int, parameter_count: int, network_count: int = 1
    ) -> float:
        info = self._info
        if self._text_count:  # most parameters are embeddings
            return row_count * 3e-4 * self._text_count * (1 + network_count) / 2
        unit_count = sum(len(head.labels) or 1 for head in info.heads)
        cell_count = len(info.inputs) + unit_count * network_count
        return row_count * (_CELL_SECONDS * cell_count + _MULTIPLICATION_SECONDS * parameter_count)

    def _get_reevaluation_reserve(
        self, top_trials: Sequence[TrialRecord], reevaluation_count: int, available: float
    ) -> float:
        """0 if not even the best trial's re-evaluation and refit would fit, unless the search uses a subset."""
        if not self._reevaluates or not top_trials or top_trials[0].state != "complete":
            return 0
        costs = [self.estimate_reevaluation_seconds(trial) for trial in top_trials[:5]]
        minimum = costs[0] * (1 + self._refit_cost)
        typical = sum(costs) / len(costs) * (reevaluation_count + _TYPICAL_REFIT_COUNT * self._refit_cost)
        reserve = max(typical / self.worker_count, 1.5 * minimum)
        if self._uses_subset:
            return max(min(reserve, _MAX_SUBSET_REEVALUATION_FRACTION * available), 0)
        maximum = _MAX_REEVALUATION_FRACTION * available
        return min(reserve, maximum) if minimum <= maximum else 0

    def _get_export_reserve(self, front_size: int, *, has_ensemble: bool = True) -> float:
        if not self._info.heads:  # a script's models are saved already
            return _SHUTDOWN_SECONDS
        count: float = front_size
        if self._reevaluates and has_ensemble:
            count = min(count, _TYPICAL_EXPORT_COUNT, self._max_model_count)
            count += min(_ENSEMBLE_EXPORT_COST, max(self._max_model_count - 1, 0))
        first = self.estimate_export_seconds(self.parameter_count)
        seconds = min(first * count / self.worker_count, _MAX_EXPORT_FRACTION * self.budget.seconds)
        return _SHUTDOWN_SECONDS + IMPORTANCE_FRACTION * self.budget.planned_seconds + max(first, seconds)
