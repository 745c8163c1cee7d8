"""Which hyperparameters the report shows, their importance, and which ranges were too narrow."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from paretune.config.distributions import Distribution, Range, get_choices
from paretune.config.search_space import Params, SearchSpace, format_value
from paretune.reporting.metrics import get_score_objectives
from paretune.storage.ranking import get_errors, rank_models
from paretune.storage.records import TrialRecord
from paretune.storage.run import Run

MIN_TRIALS = 20  # for importances and range edges
_MAX_IMPORTANCE_TRIALS = 400
_MAX_CATEGORICAL_NUMBERS = 5
_EDGE_WIDTH = 0.2  # as a fraction of a range, at each end
_MIN_FRACTION_AT_EDGE = 0.7  # of the best trials
_LOSS_WEIGHTS = "loss_weights/"
_BUILT_IN_NETWORK_KEYS = {
    "trunk_width",
    "trunk_depth",
    "branch_width",
    "branch_depth",
    "activation",
    "dropout",
}


@dataclass(frozen=True)
class RangeEdge:
    name: str
    side: str
    bound: float
    trial_count: int
    best_trial_count: int


class Hyperparameters:
    """The values that took effect in each trial of a run.

    Attributes:
        searched: The distribution of each searched hyperparameter, by name.
        unused: The names of the built-in network's settings, if a custom model replaces that network.
        params: By trial number, without unused names and the initial values of learned loss weights.
        fixed: The values that all trials but the baseline share.
        variable: The other names in `params`.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.searched = SearchSpace(run.config).searched
        names = dict.fromkeys([*self.searched, *(name for trial in run.records for name in trial.params)])
        self.unused = {name for name in names if name not in self.searched and _is_unused(name, run)}
        self.params = {trial.number: self._get_effective_params(trial) for trial in run.records}
        sampled = [self.params[trial.number] for trial in run.records if not trial.is_baseline]
        self.fixed: Params = {
            name: value
            for name, value in (sampled[0] if sampled else {}).items()
            if name not in self.searched and all(params.get(name) == value for params in sampled)
        }
        self.variable = [name for name in names if name not in self.fixed and name not in self.unused]

    def _get_effective_params(self, trial: TrialRecord) -> Params:
        is_learned = trial.trial_config.loss_balance == "uncertainty"
        return {
            name: value
            for name, value in trial.params.items()
            if name not in self.unused and not (is_learned and name.startswith(_LOSS_WEIGHTS))
        }

    def is_log_scale(self, name: str) -> bool:
        value_range = _get_range(self.searched[name]) if name in self.searched else None
        return bool(value_range and value_range.log)

    def compute_importances(self) -> list[dict[str, float]]:
        """For each head, Optuna's PED-ANOVA importances, which sum to 1. Empty with too few trials.

        Pruned trials are excluded, since their scores are unfinished. Diverged trials rank last.
        """
        trials = [t for t in self._run.records if t.state in ("complete", "diverged") and not t.is_baseline]
        if sum(trial.state == "complete" for trial in trials) < MIN_TRIALS:
            return []
        importance = _import_optuna_importance()
        trials = trials[:: len(trials) // (_MAX_IMPORTANCE_TRIALS + 1) + 1]
        objectives = get_score_objectives(self._run)
        errors = get_errors(trials, objectives)
        errors[[trial.state == "diverged" for trial in trials]] = np.inf
        head_names = [head.name for head in self._run.info.heads]
        # The top quantile needs several trials for its density estimate.
        evaluator = importance.PedAnovaImportanceEvaluator(
            target_quantile=min(max(15 / len(trials), 0.1), 0.3)
        )
        with _suppress_optuna_output():
            study, names = self._make_study(trials)

            def evaluate(head_name: str, head_errors: list[float]) -> dict[str, float]:
                # Other heads' own hyperparameters are omitted, so that the cost is linear in the head count.
                other_heads = set(head_names) - {head_name}
                scores = importance.get_param_importances(
                    study,
                    evaluator=evaluator,
                    params=[name for name in names if name.partition("/")[2] not in other_heads],
                    target=lambda trial: head_errors[trial.number],
                    normalize=False,
                )
                total = sum(scores.values())
                return {name: score / total for name, score in scores.items()} if total > 0 else {}

            columns = np.nan_to_num(errors).T.tolist()
            return [evaluate(o.name, column) for o, column in zip(objectives, columns, strict=True)]

    def _make_study(self, trials: Sequence[TrialRecord]) -> tuple[optuna.Study, list[str]]:
        """An in-memory study of the trials' effective values, and the names of those that vary."""
        weight_names = [_LOSS_WEIGHTS + head.name for head in self._run.info.heads]
        rows: list[dict[str, Any]] = []
        for trial in trials:
            # Loss weights count only relative to each other, so the normalized ones replace the drawn ones.
            weights = dict(zip(weight_names, trial.trial_config.loss_weights, strict=True))
            rows.append({name: weights.get(name, value) for name, value in self.params[trial.number].items()})
        distributions: dict[str, BaseDistribution] = {}
        for name in self.searched:
            levels = list(dict.fromkeys(row[name] for row in rows if name in row))
            if len(levels) > _MAX_CATEGORICAL_NUMBERS and all(map(_is_number, levels)):
                is_log = self.is_log_scale(name) and min(levels) > 0
                distributions[name] = FloatDistribution(min(levels), max(levels), log=is_log)
            elif len(levels) > 1:
                distributions[name] = CategoricalDistribution(list(map(format_value, levels)))
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
        for row in rows:
            params = {name: format_value(value) for name, value in row.items() if name in distributions}
            active = {name: distributions[name] for name in params}
            study.add_trial(optuna.trial.create_trial(params=params, distributions=active, value=0))
        return study, list(distributions)

    def find_range_edges(self) -> list[RangeEdge] | None:
        """The ends of ranges at which the best trials concentrate. None with too few trials."""
        run = self._run
        trials = [trial for trial in run.records if trial.state == "complete" and not trial.is_baseline]
        if len(trials) < MIN_TRIALS:
            return None
        best = rank_models(trials, run.info.objectives, run.constraints)[
            : min(max(len(trials) // 10, 10), 20)
        ]
        # Loss weights count only relative to each other, so their bounds say nothing.
        return [
            edge
            for name, distribution in self.searched.items()
            if not name.startswith(_LOSS_WEIGHTS) and (value_range := _get_range(distribution))
            for edge in _find_edges(name, value_range, best)
        ]


def _is_unused(name: str, run: Run) -> bool:
    key = name.partition("/")[0]
    return (
        bool(run.config.model)
        and key in _BUILT_IN_NETWORK_KEYS
        and f"space.{key}" not in run.info.user_config
    )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _find_edges(name: str, value_range: Range, best: Sequence[TrialRecord]) -> list[RangeEdge]:
    scale = np.log if value_range.log else np.asarray
    low, high = value_range.min, value_range.max
    values = np.array([trial.params[name] for trial in best if name in trial.params], dtype=float)
    positions = (scale(values) - scale(low)) / (scale(high) - scale(low))
    edges = [("lower", low, positions <= _EDGE_WIDTH), ("upper", high, positions >= 1 - _EDGE_WIDTH)]
    return [
        RangeEdge(name, side, bound, int(is_near.sum()), len(best))
        for side, bound, is_near in edges
        # A bound of 0, such as no layers or no dropout, cannot be extended.
        if is_near.sum() >= _MIN_FRACTION_AT_EDGE * len(best) and bound != 0
    ]


def _get_range(distribution: Distribution) -> Range | None:
    """`distribution` if it is a range, or the range that a list of three or more numbers covers."""
    if isinstance(distribution, Range):
        return distribution if distribution.min < distribution.max else None
    choices = get_choices(distribution) or []
    if len(choices) < 3 or not all(map(_is_number, choices)):
        return None
    values = np.array(choices, dtype=float)
    low, high = float(values.min()), float(values.max())
    return Range(min=low, max=high, log=0 < 4 * low <= high)


@cache
def _import_optuna_importance() -> ModuleType:
    """Without scikit-learn, which takes a second to import and which only the other evaluators need.

    This copy stays out of `sys.modules`, so the caller's own import gets all evaluators.
    """
    if "sklearn" in sys.modules or "optuna.importance" in sys.modules:
        return import_module("optuna.importance")
    lazy_module = vars(optuna)["importance"]
    sys.modules["sklearn"] = None  # type: ignore[assignment]  # makes its import fail
    try:
        return import_module("optuna.importance")
    finally:
        for name in ["sklearn", *(name for name in sys.modules if name.startswith("optuna.importance"))]:
            del sys.modules[name]
        vars(optuna)["importance"] = lazy_module


@contextmanager
def _suppress_optuna_output() -> Iterator[None]:
    """Optuna logs each new study, and warns about conditions that few trials meet."""
    logger = optuna.logging.get_logger("optuna")
    previous_level = logger.level
    logger.setLevel(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(previous_level)
